"""Tagged sentences written in a line, and settings that learn them by heart."""

from tests.support.commands import write

LEARN = ("adapter=full", "optimizer.lr=5e-3", "trainer.max_steps=50", "trainer.eval_every=50", "model.dropout=0")


def own(*sentences, **splits):
    """Overrides for sentences written `word/TAG word/TAG`, as train and dev."""

    def file(name, sentences):
        lines = ["".join("\t".join(item.rsplit("/", 1)) + "\n" for item in s.split(" ")) for s in sentences]
        return f"dataset.{name}=" + write(f"{name}.txt", "\n".join(lines))

    return "dataset=files", *(
        file(name, rows) for name, rows in ({"train": sentences, "dev": sentences} | splits).items()
    )
