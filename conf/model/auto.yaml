# The model follows from the data. docs/models.md tells how, and experiments/defaults has the evidence.
defaults: [pretrained, _self_]

name: auto

# For each use, the rows that fit the data's language and size are its candidates. Up to three are compared on train.
# `other` is mixed data, and any language that no fitting row names. Add a row, or set one to null to remove it:
#   +model.candidates.texts.mine={name:ID,languages:[de],least_rows:0,most_rows:5000,most_classes:20}
candidates:
  texts:
    english: {name: sentence-transformers/all-distilroberta-v1, languages: [en]}
    english_deeper: {name: sentence-transformers/paraphrase-multilingual-mpnet-base-v2, languages: [en], least_rows: 800, most_classes: 20}
    multilingual: {name: sentence-transformers/paraphrase-multilingual-mpnet-base-v2, languages: [zh, other]}
    chinese: {name: google-bert/bert-base-chinese, languages: [zh], least_rows: 800}
  long_texts:  # of over 20 classes, by task.long_text_bytes
    english: {name: sentence-transformers/all-distilroberta-v1, languages: [en]}
    multilingual: {name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, languages: [other]}
  pairs:
    english: {name: FacebookAI/roberta-base, languages: [en]}
    chinese: {name: google-bert/bert-base-chinese, languages: [zh]}
    multilingual: {name: google-bert/bert-base-multilingual-cased, languages: [other]}
    more_scripts: {name: FacebookAI/xlm-roberta-base, languages: [am, km, lo, or, ps, si, ug]}
  words:
    english: {name: FacebookAI/roberta-base, languages: [en]}
    chinese: {name: google-bert/bert-base-chinese, languages: [zh]}
    multilingual: {name: google-bert/bert-base-multilingual-cased, languages: [other]}
    more_scripts: {name: FacebookAI/xlm-roberta-base, languages: [am, km, lo, or, ps, si, ug]}
  masked_lm:
    english: {name: distilbert/distilroberta-base, languages: [en]}
    chinese: {name: google-bert/bert-base-chinese, languages: [zh]}
    multilingual: {name: FacebookAI/xlm-roberta-base, languages: [other]}
  notes:
    english: {name: sentence-transformers/all-MiniLM-L6-v2, languages: [en]}
    multilingual: {name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, languages: [other]}
  generation:
    english: {name: HuggingFaceTB/SmolLM2-135M, languages: [en]}
    multilingual: {name: Qwen/Qwen2.5-0.5B-Instruct, languages: [other]}
  speech:
    english: {name: facebook/wav2vec2-base-960h, languages: [en]}
