# @package _global_
# EntLM's draws from CoNLL-2003, with 10 mentions of each type. As published, there is no dev set.
# For another draw: dataset.train='$NLPEXP_DATA/conll2003_few/50shot-2.txt'
defaults:
  - files
  - _self_

dataset:
  task: tagging
  train: $NLPEXP_DATA/conll2003_few/10shot-1.txt
  test: $NLPEXP_DATA/conll2003/test.txt
