"""Whole models at real widths, with few layers, for the bugs that live between calls: aliasing, staleness and order.

Nothing is read back until a loop has ended, since a read would wait for the device.
"""

import copy
import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import tick
from torchvet.testing.subcases import check_each, randomized
from torchvet.worker.cpu_reference import on_cpu

WIDTH, HEADS, KEY_HEADS, HEAD, VOCABULARY = 576, 9, 3, 64, 2053
PROMPT, NEW_TOKENS = 19, 5


def rms_norm(hidden, weight):
    return hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + 1e-5) * weight


def rotated(heads, cos, sin):
    return heads * cos + torch.cat([-heads[..., HEAD // 2 :], heads[..., : HEAD // 2]], -1) * sin


def repeated(heads):
    """Each key head serves a group of query heads."""
    batch, _, length, _ = heads.shape
    return heads[:, :, None].expand(-1, -1, HEADS // KEY_HEADS, -1, -1).reshape(batch, HEADS, length, HEAD)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ParameterList(torch.rand(WIDTH) + 0.5 for _ in range(2))
        self.projection = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD)
        self.output = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate, self.up = (nn.Linear(WIDTH, 1536, bias=False) for _ in range(2))
        self.down = nn.Linear(1536, WIDTH, bias=False)

    def forward(self, hidden, angles, mask, remember):
        heads = self.projection(rms_norm(hidden, self.norms[0])).unflatten(2, (-1, HEAD)).transpose(1, 2)
        query, key, value = heads[:, :HEADS], heads[:, HEADS:-KEY_HEADS], heads[:, -KEY_HEADS:]
        key, value = remember((self, "keys"), rotated(key, *angles)), remember((self, "values"), value)
        query = rotated(query, *angles) * 3  # as sharp as a trained model's attention, so that each key matters
        attended = functional.scaled_dot_product_attention(query, repeated(key), repeated(value), mask)
        hidden = hidden + self.output(attended.transpose(1, 2).flatten(2))
        inner = rms_norm(hidden, self.norms[1])
        return hidden + self.down(functional.silu(self.gate(inner)) * self.up(inner))


class Decoder(nn.Module):
    """Grouped-query attention, rotary positions, a gated feed-forward, and an embedding that is the output layer."""

    def __init__(self, layers):
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(VOCABULARY, WIDTH) * 0.02)
        self.blocks = nn.ModuleList(Block() for _ in range(layers))
        self.norm = nn.Parameter(torch.rand(WIDTH) + 0.5)
        places = torch.arange(PROMPT + NEW_TOKENS)
        angles = torch.outer(places, 10_000 ** -(torch.arange(0, HEAD, 2) / HEAD)).repeat(1, 2)
        # The second of two sequences is padded on the left. A pad sees itself, so that no row is empty.
        is_real = places >= torch.tensor([0, 7]).view(2, 1, 1, 1)
        self.register_buffer("visible", (places <= places[:, None]) & (is_real | (places == places[:, None])))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens, start=0, cache=None):
        new = slice(start, start + tokens.shape[1])
        mask = self.visible[:, :, new, : None if cache and cache.is_read_whole else new.stop]
        remember = partial(cache.remember, new) if cache else lambda _, heads: heads
        hidden = functional.embedding(tokens, self.tokens)
        for block in self.blocks:
            hidden = block(hidden, (self.cos[new], self.sin[new]), mask, remember)
        return functional.linear(rms_norm(hidden, self.norm), self.tokens)


class GrowingCache:
    is_read_whole = False

    def __init__(self):
        self.kept = {}

    def remember(self, new, name, heads):
        self.kept[name] = torch.cat([self.kept[name], heads], 2) if new.start else heads
        return self.kept[name]


class SlicedCache(GrowingCache):
    """Preallocated, and written and read through slices."""

    def buffer(self, name, heads):
        if name not in self.kept:
            self.kept[name] = heads.new_zeros(2, KEY_HEADS, PROMPT + NEW_TOKENS, HEAD)
        return self.kept[name]

    def remember(self, new, name, heads):
        buffer = self.buffer(name, heads)
        buffer[:, :, new] = heads
        return buffer[:, :, : new.stop]


class StaticCache(SlicedCache):
    """Preallocated, written by index, and read whole under the mask. Every step has the same shapes and addresses."""

    is_read_whole = True

    def remember(self, new, name, heads):
        return self.buffer(name, heads).index_copy_(2, torch.arange(new.start, new.stop, device=heads.device), heads)


CACHES = {"growing": GrowingCache, "sliced": SlicedCache, "static": StaticCache}


@torch.no_grad()
def last_logits(decoder, tokens):
    return decoder(tokens[:, :-1])[:, PROMPT - 1 :]


@pytest.mark.parametrize("cache", CACHES)
def test_generation_with_a_cache_is_right(backend, device, oracle, cache):
    """A decoder that generates token by token against a cache gives the logits of one pass over the whole text."""
    decoder = Decoder(layers=2)
    placed = copy.deepcopy(decoder).to(device)

    @torch.no_grad()
    def generate(prompt):
        tokens, logits, start = prompt.to(device), [], 0
        for _ in range(NEW_TOKENS):
            logits.append(placed(tokens[:, start:], start, kept)[:, -1])
            start, tokens = tokens.shape[1], torch.cat([tokens, logits[-1].argmax(-1, keepdim=True)], 1)
            backend.end_step()
            tick()
        uncached = last_logits(placed, tokens)
        seen, tokens = torch.stack(logits, 1).cpu(), tokens.cpu()
        oracle.assert_equal(tokens[:, :PROMPT], prompt, "the prompt")
        oracle.assert_equal(seen.gather(2, tokens[:, PROMPT:, None])[..., 0], seen.amax(2), "the chosen logit")
        # The CPU follows the device's text, since a near tie may go either way.
        expected = on_cpu(last_logits, decoder, tokens)
        oracle.assert_close(uncached, expected, "without a cache, the logit", uses="matmul", depth=16)
        oracle.assert_close(seen, expected, "with the cache, the logit", uses="matmul", depth=16)

    # The second request finds the first one's keys in a preallocated cache.
    kept = CACHES[cache]()
    check_each({f"request {number}": torch.randint(VOCABULARY, (2, PROMPT)) for number in (1, 2)}, generate)


def weights_of(net):
    return {name: one.detach().clone() for name, one in net.state_dict().items() if one.is_floating_point()}


def changes(weights, start):
    """Beside the weights themselves, no training at all might pass."""
    return {name: weights[name] - start[name] for name in start}


def compare_loop(backend, oracle, loop, *inputs, **options):
    """`loop` takes a function to call at the end of each step, and then the inputs."""

    def end_step():
        backend.end_step()
        tick()

    oracle.compare(partial(loop, end_step), *inputs, reference=partial(loop, tick), synchronize=True, **options)


def test_fine_tuning_a_decoder_is_right(backend, oracle):
    """A decoder trained with accumulated gradients, clipping and an average of its weights follows the CPU's."""

    def fine_tune(end_step, decoder, texts):
        start, average, losses = weights_of(decoder), weights_of(decoder), []
        optimizer = torch.optim.SGD(decoder.parameters(), 0.25, momentum=0.9)
        for number, tokens in enumerate(texts, 1):
            logits = decoder(tokens[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            (loss / 2).backward()
            losses.append(loss.detach())
            if number % 2 == 0:
                nn.utils.clip_grad_norm_(decoder.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)
                for name, parameter in decoder.named_parameters():
                    average[name].mul_(0.5).add_(parameter.detach(), alpha=0.5)
            end_step()
        return {"losses": losses, "change of the average": changes(average, start)}

    texts = [torch.randint(VOCABULARY, (2, PROMPT)) for _ in range(4)]
    compare_loop(backend, oracle, fine_tune, Decoder(layers=1), texts, uses="matmul", depth=32)


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))
        self.second = nn.Sequential(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs))
        projection = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.shortcut = nn.Sequential(*projection if stride > 1 else ())

    def forward(self, features, relu):
        branch = self.second(relu(self.first(features)))
        branch += self.shortcut(features)
        return relu(branch)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64))
        self.blocks = nn.ModuleList([Residual(64, 64, 1), Residual(64, 128, 2)])
        self.head = nn.Linear(128, 1000)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                randomized(layer)

    def forward(self, images, relu):
        features = functional.avg_pool2d(relu(self.stem(images)), 2)
        for block in self.blocks:
            features = block(features, relu)
        return self.head(functional.adaptive_avg_pool2d(features, 1).flatten(1))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_training_a_resnet_is_right(backend, oracle, layout):
    """A ResNet with in-place residuals and ReLUs, trained for some steps and then evaluated, follows the CPU's."""
    memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    passed = []

    def train(end_step, relu, net, batches):
        start, losses = weights_of(net.to(memory_format=memory_format)), []
        optimizer = torch.optim.SGD(net.parameters(), 0.05, momentum=0.9, weight_decay=1e-4)
        for images, labels in batches:
            optimizer.zero_grad()
            loss = functional.cross_entropy(net(images.contiguous(memory_format=memory_format), relu), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            end_step()
        with torch.no_grad():
            logits = net.eval()(batches[0][0].contiguous(memory_format=memory_format), relu)
        return {"losses": losses, "logits": logits, "change": changes(weights_of(net), start)}

    def on_the_device(*inputs):
        def relu(features):
            passed.append(features.relu_() > 0)
            return features

        results = train(backend.end_step, relu, *inputs)
        backend.synchronize()
        passed[:] = [mask.cpu() for mask in passed]
        return results

    def reference(*inputs):
        masks = iter(passed)

        def relu(features):
            """Next to the kink either side is right, so there the CPU takes the device's."""
            return features * torch.where(features.abs() < 0.05 * features.std(), next(masks), features > 0)

        return train(tick, relu, *inputs)

    batches = [(torch.randn(4, 3, 40, 40), torch.randint(1000, (4,))) for _ in range(3)]
    oracle.compare(on_the_device, ResNet(), batches, reference=reference, uses="convolution", depth=48)


class Timed(nn.Module):
    """A residual block that is told the time."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(randomized(nn.GroupNorm(32, width)), nn.SiLU(), nn.Conv2d(width, outputs, 3, padding=1))
            for width in (inputs, outputs)
        )
        self.time, self.shortcut = nn.Linear(128, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, features, time):
        return self.second(self.first(features) + self.time(time)[:, :, None, None]) + self.shortcut(features)


class Denoiser(nn.Module):
    """A U-Net that attends to a prompt, with heads of 64."""

    def __init__(self):
        super().__init__()
        self.enter, self.leave = nn.Conv2d(4, 128, 3, padding=1), nn.Conv2d(128, 4, 3, padding=1)
        self.shrink = nn.Conv2d(128, 128, 3, 2, 1)
        self.down, self.middle, self.up = Timed(128, 128), Timed(128, 256), Timed(384, 128)
        self.query, self.key, self.value = nn.Linear(256, 256), nn.Linear(768, 256), nn.Linear(768, 256)
        self.register_buffer("frequencies", torch.exp(-math.log(10_000) * torch.arange(64) / 64))

    def forward(self, latents, time, prompt):
        angles = time.expand(len(latents))[:, None] * self.frequencies
        time = torch.cat([angles.cos(), angles.sin()], 1)
        skip = self.down(self.enter(latents), time)
        inner = self.middle(self.shrink(skip), time)
        parts = self.query(inner.flatten(2).transpose(1, 2)), self.key(prompt), self.value(prompt)
        attended = functional.scaled_dot_product_attention(
            *(one.unflatten(2, (4, 64)).transpose(1, 2) for one in parts)
        )
        inner = inner + attended.transpose(2, 3).reshape(inner.shape)
        return self.leave(self.up(torch.cat([functional.interpolate(inner, scale_factor=2.0), skip], 1), time))


def test_a_diffusion_loop_is_right(backend, oracle):
    """Guided denoising, with a solver that keeps earlier outputs and updates the latents in place, follows the CPU."""

    @torch.no_grad()
    def sample(end_step, net, latents, prompts, times, sigmas):
        history = []
        for step in range(len(times)):
            sigma, next_sigma = sigmas[step], sigmas[step + 1]
            both = net(torch.cat([latents, latents]) / (sigma**2 + 1).sqrt(), times[step], prompts)
            free, guided = both[:1], both[1:]
            history.append(guided.sub_(free).mul_(3).add_(free))
            latents += (next_sigma - sigma) * (1.5 * history[-1] - 0.5 * history[-2] if step else history[-1])
            end_step()
        return {"latents": latents, "predictions": history}

    inputs = torch.randn(1, 4, 8, 8) * 3, torch.randn(2, 77, 768), torch.tensor([40.0, 27.0, 14.0, 1.0])
    sigmas = torch.tensor([3.0, 2.0, 1.25, 0.5, 0.0])
    compare_loop(backend, oracle, sample, Denoiser(), *inputs, sigmas, uses="convolution", depth=64)
