"""A tiny GPT-2 through transformers' own entry points, and through torchvet's. They must agree."""

import copy
import sys

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import torchvet
from torchvet.integrations.transformers import Trainer, generate, pipeline

torch.manual_seed(0)
config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2, initializer_range=0.5, use_cache=True)
config.update({"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": None})
transformers.GPT2LMHeadModel(config).save_pretrained("start")
model = transformers.GPT2LMHeadModel.from_pretrained("start")  # only a loaded model asks for kernels from the Hub
data = [{"input_ids": row, "labels": row} for row in torch.randint(16, (8, 6))]


def trained(kind, folder, resume=None, **more):
    options = {"max_steps": 4, "per_device_train_batch_size": 2, "save_steps": 2, "learning_rate": 0.01}
    args = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, report_to=[], adam_epsilon=1e-4, **options
    )
    trainer = kind(copy.deepcopy(model), args, train_dataset=data, eval_dataset=data, **more)
    trainer.train(resume)
    return trainer.model, trainer.evaluate()["eval_loss"]


expected, loss = trained(transformers.Trainer, "cpu")
backend = torchvet.get_backend(sys.argv[1])  # only now, since it would break the plain Trainer
for folder, resume in (("own", None), ("resumed", "own/checkpoint-2")):
    got, own_loss = trained(Trainer, folder, resume, backend=sys.argv[1])
    assert got.device.type == backend.device().type and got.lm_head.weight is got.transformer.wte.weight
    saved = transformers.GPT2LMHeadModel.from_pretrained(f"{folder}/checkpoint-4")
    torch.testing.assert_close((own_loss, saved.state_dict()), (loss, expected.state_dict()), atol=1e-4, rtol=1e-3)
assert not torch.equal(expected.lm_head.weight, model.lm_head.weight)

prompt, greedy = torch.tensor([[1, 2, 3]]), {"max_new_tokens": 5, "do_sample": False}
tokens = generate(copy.deepcopy(model).eval(), prompt, backend=sys.argv[1], **greedy)
assert (
    tokens.device.type == backend.device().type and tokens.tolist() == model.eval().generate(prompt, **greedy).tolist()
)

words = Tokenizer(models.WordLevel({letter: number for number, letter in enumerate("abcdefghijklmnop")}, "a"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
own = pipeline("text-generation", copy.deepcopy(model), tokenizer=tokenizer, backend=sys.argv[1])
theirs = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
assert own.model.device.type == backend.device().type and own("b c d", **greedy) == theirs("b c d", **greedy)
print("all agree")
