"""Fine-tunes DistilBERT in transformers' own Trainer. One argument makes it run on frazil.

It learns to tell good reports of a river crossing from bad ones, and is then asked about words that
it was not trained on. Needs torch, transformers and accelerate, and uses a GPU if there is one.
"""

import argparse
import tempfile
from typing import Any

import transformers

SUBJECTS = ["The ice", "Our crossing", "The weather on the river", "The old bridge"]
# The bad words, and then the good ones.
TRAINING = [
    ["awful", "dangerous", "miserable", "poor", "frightening", "bad"],
    ["lovely", "safe", "excellent", "fine", "pleasant", "good"],
]
HELD_OUT = [["terrible", "dreadful", "nasty"], ["wonderful", "superb", "delightful"]]


def reports(tokenizer: Any, words: list[list[str]]) -> list[dict[str, Any]]:
    return [
        {**tokenizer(f"{subject} was {word}."), "label": label}
        for label, group in enumerate(words)
        for word in group
        for subject in SUBJECTS
    ]


def make_trainer(model: Any, tokenizer: Any, **options: Any) -> Any:
    arguments = transformers.TrainingArguments(save_strategy="no", logging_steps=1, **options)
    return transformers.Trainer(
        model, arguments, train_dataset=reports(tokenizer, TRAINING), processing_class=tokenizer
    )


def accuracy(trainer: Any) -> float:
    found = trainer.predict(reports(trainer.processing_class, HELD_OUT))
    return float((found.predictions.argmax(-1) == found.label_ids).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a text classifier.")
    parser.add_argument(
        "--model", default="distilbert/distilbert-base-uncased", help="hub name or folder"
    )
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(args.model)
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(
            model,
            tokenizer,
            output_dir=folder,
            num_train_epochs=args.epochs,
            torch_compile_backend="frazil",
        )
        trainer.train()
        print(f"Right about {accuracy(trainer):.0%} of the reports with new words.")


if __name__ == "__main__":
    main()
