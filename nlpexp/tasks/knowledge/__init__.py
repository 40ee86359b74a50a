"""Continued pre-training with a knowledge graph (SMedBERT; Zhang et al., ACL 2021)."""

from nlpexp.tasks.knowledge.task import KnowledgePretraining

__all__ = ["KnowledgePretraining"]
