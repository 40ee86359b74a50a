# Label words against a linear head, on EntLM's three draws from CoNLL-2003 for each number of shots.
defaults:
  - train
  - _self_
  - override task: tagging
  - override dataset: conll2003_few
  - override model: bert_base_cased

shots: 5

dataset:
  train: $NLPEXP_DATA/conll2003_few/${shots}shot-${seed}.txt

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      shots: 5,10,20,50
      task.head: linear,label_words
      seed: 1,2,3
