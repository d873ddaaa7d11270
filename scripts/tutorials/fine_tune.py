"""Fine-tuning a pretrained encoder with transformers' Trainer, which takes CUDA if there is any."""

import sys

import transformers

name = [*sys.argv[1:], "sentence-transformers/all-MiniLM-L6-v2"][0]
transformers.set_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
# Each device draws its own masks for dropout, and the losses are to be compared.
model = transformers.AutoModelForSequenceClassification.from_pretrained(
    name, num_labels=2, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
)
reviews = {"a fine film": 1, "dull, and far too long": 0, "I loved every minute of it": 1, "a waste of time": 0}
data = [{**tokenizer(text), "label": label} for text, label in reviews.items()]
args = transformers.TrainingArguments(
    "fine_tuned", max_steps=3, learning_rate=3e-4, logging_steps=1, report_to=[], disable_tqdm=True
)
trainer = transformers.Trainer(model, args, train_dataset=data, processing_class=tokenizer)
trainer.train()
for entry in trainer.state.log_history[:-1]:
    print("result", entry["loss"])
