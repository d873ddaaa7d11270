"""Any adapter in other people's frameworks. See docs/frameworks.md.

Public are `trainer_kwargs` and `fabric_kwargs` in `lightning`, `make_accelerator` in `accelerate`, `Trainer`,
`generate` and `pipeline` in `transformers`, `use_backend` in `deepspeed`, and `remote_options` in `ray`. A framework is
imported only when one of them is used.
"""
