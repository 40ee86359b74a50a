"""What people call the jobs that each task does."""

import re

JOBS = {
    "tagging": "ner pos chunking entities named_entity_recognition token_classification sequence_labeling "
    "sequence_labelling sequence_tagging pos_tagging slot_filling slots spans aspects",
    "classification": "sentiment sentiment_analysis text_classification sequence_classification textcat intent intents "
    "topic topics nli entailment paraphrase regression sts similarity multilabel zero_shot_classification",
    "generation": "summarization summarisation summary translation qa question_answering chat sft instruction "
    "instruction_tuning seq2seq text2text text_to_text text_generation text2text_generation causal_lm clm lm "
    "language_modeling text2sql text_to_sql data_to_text",
    "masked_lm": "mlm fill_mask masked_language_modeling pretraining pretrain domain_adaptation",
    "notes": "retrieval search semantic_search embedding embeddings sentence_similarity recommendation",
    "speech": "asr ctc stt speech_to_text speech_recognition automatic_speech_recognition transcription",
    "knowledge": "knowledge_graph kg",
}


def task_for(job: str) -> str | None:
    return next((task for task, jobs in JOBS.items() if _bare(job) in map(_bare, jobs.split())), None)


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
