"""Greedy text generation, written for CUDA."""

import sys

import torch
import transformers

name = [*sys.argv[1:], "distilbert/distilgpt2"][0]
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name).to(device)
prompt = tokenizer("The first thing to know about a computer is", return_tensors="pt").to(device)
for token in model.generate(**prompt, max_new_tokens=6, do_sample=False)[0, -6:].tolist():
    print("result", token)
