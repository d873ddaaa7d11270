"""Pretrained models from Hugging Face, as jobs."""

import torch
from torch.nn import functional

import torchvet


def distilgpt2():
    from transformers import AutoModelForCausalLM

    # Or transformers looks for kernels on the Hub, and refuses a device type that it does not know.
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_kernels=False)
    batches = [torch.randint(50_000, (2, 16)) for _ in range(8)]
    return torchvet.Workload(model, batches, lambda model, ids: model(input_ids=ids, labels=ids).loss, val_data=batches)


def resnet18():
    import timm

    def loss(model, batch):
        return functional.cross_entropy(model(batch[0]), batch[1])

    batches = [(torch.randn(4, 3, 64, 64), torch.randint(1000, (4,))) for _ in range(8)]
    return torchvet.Workload(timm.create_model("resnet18.a1_in1k", pretrained=True), batches, loss, val_data=batches)
