"""What the examples need before they train: made-up sample data, and a small tokenizer."""

import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import loader

VOCABULARY = 512
SOUNDS = {"cat": "meow", "cow": "moo", "dog": "woof", "duck": "quack", "owl": "hoot"}


def sentence(source: str, rng: random.Random) -> str:
    animal, a, b = rng.choice(list(SOUNDS)), rng.randrange(20), rng.randrange(20)
    return {
        "code": f"def {animal}(x):\n    return {a} * x + {b}\n",
        "maths": f"{a} plus {b} is {a + b}. ",
        "stories": f"The {animal} walked for {a} days, and then it said {SOUNDS[animal]}. ",
    }[source]


def write_documents(folder: Path) -> None:
    rng = random.Random(0)
    for source in ("code", "maths", "stories"):
        texts = (
            "".join(sentence(source, rng) for _ in range(rng.randint(1, 9))) for _ in range(3000)
        )
        loader.write(({"text": t} for t in texts), folder / source / "%02d.jsonl", max_count=250)


def conversation(rng: random.Random) -> dict[str, Any]:
    messages = []
    for animal in rng.sample(list(SOUNDS), rng.randint(1, 3)):
        messages += [
            {"role": "user", "content": f"I met {rng.randint(2, 99)} {animal}s. What do they say?"},
            {"role": "assistant", "content": f"Each {animal} says {SOUNDS[animal]}."},
        ]
    return {"messages": messages}


def write_conversations(folder: Path) -> None:
    rng = random.Random(0)
    loader.write((conversation(rng) for _ in range(2000)), folder / "%02d.jsonl", max_count=250)


def write_tokenizer(texts: Iterable[str], special_tokens: list[str], path: Path) -> None:
    """Train a byte-level BPE, which can spell any text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    path.parent.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(path))
