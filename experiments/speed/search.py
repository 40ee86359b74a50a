"""Time a query in an index of a million vectors: python -m experiments.speed.search [SIZE]

Embedding so many notes would take hours, so the vectors are drawn, around topics and subtopics. Their variance falls
from one direction to the next, as an encoder's does. Each note has 100 words and two links, which every query ranks by.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nlpexp
from nlpexp.inference.index.store import Store
from nlpexp.tasks.notes.records import Content, Note
from nlpexp.tasks.shapes import Entry

WIDTH, QUERIES, PART, TEXTS = 384, 500, 250_000, 2000
MIX = {"lexical_weight": 0.5, "link_weight": 0.4}


def drawn_vectors(size: int, rng: np.random.Generator) -> np.ndarray:
    spectrum = (np.arange(WIDTH, dtype=np.float32) + 10) ** -0.5

    def noise(count: int) -> np.ndarray:
        return rng.standard_normal((count, WIDTH), np.float32) * spectrum

    topics = noise(max(1, size // 2000))
    subtopics = topics[rng.integers(len(topics), size=size // 20)] + noise(size // 20)
    vectors = noise(size)
    vectors += subtopics[rng.integers(len(subtopics), size=size)]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def main(size: int) -> None:
    rng = np.random.default_rng(0)
    queries, pool = np.split(drawn_vectors(size + QUERIES, rng), [QUERIES])
    texts = [" ".join(f"w{word}" for word in rng.zipf(1.2, 100)) for _ in range(TEXTS)]
    rows = [{"id": n, "title": text[:40], "body": text, "related": [(n + 1) % TEXTS]} for n, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as scratch:
        keys = ("task=notes", "model=all_minilm_l6_v2", "trainer.max_steps=0", "baselines=false", "task.body_tokens=0")
        nlpexp.train(*keys, f"run_dir={scratch}/run", train=rows).index(rows[:1], folder := Path(scratch, "index"))
        index, store = nlpexp.load_index(folder, task=MIX), Store(folder)
        notes = [
            Note(id=own["id"], place="", labelled=False, content=Content("", own["title"], own["body"], (), ""))
            for own in rows
        ]
        entries, started = index.model.task.entries(notes), time.perf_counter()
        for start in range(0, size, PART):
            some = range(start, min(size, start + PART))
            new = [(n, Entry(entries[n % TEXTS].title, n.to_bytes(16), entries[n % TEXTS].traits)) for n in some]
            store.change((), new, pool[start : some.stop])
        megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        print(f"{len(index):,} notes stored in {time.perf_counter() - started:.0f} s and {megabytes:,.0f} MB")
        exact = [np.argpartition(-row, 10)[:10] for part in np.array_split(queries, 10) for row in part @ pool.T]
        nearest = np.mean([(pool[own] @ query).max() for own, query in zip(exact, queries, strict=True)])
        print(f"The nearest has a cosine of {nearest:.2f}")
        for name, mix in (("with words and links", MIX), ("by the vectors alone", dict.fromkeys(MIX, 0))):
            del index
            len(index := nlpexp.load_index(folder, task=mix))
            seconds, found = [], []
            for note, query in zip(notes, queries, strict=False):
                started = time.perf_counter()
                found += index.rows_for([note], query[None], 10)
                seconds.append(time.perf_counter() - started)
            median, most = 1e3 * np.quantile(seconds, [0.5, 0.95])
            print(f"{name}: median {median:.1f} ms, 95th percentile {most:.1f} ms")
        hits = [np.isin(own, [note["id"] for note in row["nearest"]]) for own, row in zip(exact, found, strict=True)]
        print(f"{np.mean(hits):.1%} of the exact top ten")
    print(f"Peak memory, with the drawn vectors: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
