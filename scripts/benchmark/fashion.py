"""Train on Fashion-MNIST with checkpoints. Prints each step, then a line of JSON."""

import hashlib
import json
import sys
from pathlib import Path

import loader
from training import Classifier, image_batches, load_checkpoint, save_checkpoint

EPOCHS, BATCH_SIZE, CHECKPOINT_STEPS = 2, 128, 50


def main() -> None:
    base, checkpoint = sys.argv[1], Path(sys.argv[2])
    shuffled = loader.read(f"{base}/fashion-{{00..07}}.tar").shuffle(buffer_size=5000, seed=0)
    stream = image_batches(shuffled, BATCH_SIZE)
    model = Classifier(pixels=28 * 28, rate=0.1)
    first_epoch = load_checkpoint(checkpoint, model, stream) if checkpoint.exists() else 0
    first_step = model.steps
    for epoch in range(first_epoch, EPOCHS):
        stream.set_epoch(epoch)
        for images, labels in stream:
            model.step(images, labels)
            if model.steps % CHECKPOINT_STEPS == 0:
                save_checkpoint(checkpoint, model, stream)
            print(model.steps, flush=True)
    test = image_batches(loader.read(f"{base}/fashion-test-{{00..01}}.tar"), BATCH_SIZE)
    result = {
        "first_step": first_step,
        "steps": model.steps,
        "accuracy": model.accuracy(test),
        "weights": hashlib.sha256(model.weights.tobytes()).hexdigest()[:16],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
