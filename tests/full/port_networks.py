"""Small Hugging Face transformers, and one port of them all, written otherwise and with slips on request."""

import math

import torch
import torch.nn.functional as F
import transformers
from torch import nn

WIDTH, HEADS, LAYERS, WORDS = 48, 4, 2, 64


def original(kind, attention="sdpa"):
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "initializer_range": 0.15}
    sizes |= {"attn_implementation": attention}
    if kind == "llama":
        config = transformers.LlamaConfig(vocab_size=WORDS, intermediate_size=80, num_key_value_heads=2, **sizes)
        model = transformers.LlamaModel(config)
    elif kind == "gpt2":
        model = transformers.GPT2Model(
            transformers.GPT2Config(vocab_size=WORDS, bos_token_id=0, eos_token_id=0, **sizes)
        )
    else:
        model = transformers.BertModel(transformers.BertConfig(vocab_size=WORDS, intermediate_size=80, **sizes))
    for weight in (each for each in model.parameters() if each.ndim == 1):
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def tokens(is_padded=False):
    ids = torch.randint(WORDS, (2, 11), generator=torch.Generator().manual_seed(1))
    return {
        "input_ids": ids,
        "attention_mask": (torch.arange(11) < torch.tensor([[11], [7 if is_padded else 11]])).long(),
    }


class Dense(nn.Module):
    """Its weight is stored inputs first, as in JAX."""

    def __init__(self, *layers, has_bias=True):
        super().__init__()
        kernels = [each.weight.T if isinstance(each, nn.Linear) else each.weight for each in layers]
        self.kernel = nn.Parameter(torch.cat(kernels, 1).detach())
        has_bias = has_bias and layers[0].bias is not None
        self.shift = nn.Parameter(torch.cat([each.bias for each in layers]).detach()) if has_bias else None

    def forward(self, x):
        y = torch.einsum("...i,io->...o", x, self.kernel)
        if self.shift is not None:
            y += self.shift
        return y


class Norm(nn.Module):
    def __init__(self, norm, slips):
        super().__init__()
        self.is_centred = isinstance(norm, nn.LayerNorm) != ("norm" in slips)
        self.scale = nn.Parameter(norm.weight.detach() + ("gain" in slips))
        self.shift = nn.Parameter(norm.bias.detach().clone()) if isinstance(norm, nn.LayerNorm) else 0
        self.epsilon = 1e-3 if "epsilon" in slips else getattr(norm, "eps", None) or norm.variance_epsilon

    def forward(self, x):
        wide = x.float() - x.float().mean(-1, keepdim=True) if self.is_centred else x.float()
        return (wide / ((wide * wide).mean(-1, keepdim=True) + self.epsilon).sqrt()).to(
            x.dtype
        ) * self.scale + self.shift


class Mixer(nn.Module):
    def __init__(self, kind, projections, out, slips):
        super().__init__()
        self.kind, self.slips = kind, slips
        self.qkv, self.out = Dense(*projections), Dense(out, has_bias="bias" not in slips)
        if "transposed" in slips:
            self.out.kernel.data = self.out.kernel.data.T

    def turned(self, x, start):
        half = x.shape[-1] // 2
        rates = (500.0 if "base" in self.slips else 10000.0) ** (-torch.arange(half) / half)
        turns = torch.polar(torch.ones(()), (torch.arange(x.shape[1]) + start)[:, None, None] * rates)
        if "interleaved" in self.slips:
            return torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) * turns).flatten(-2).to(x)
        turned = torch.complex(x[..., :half].float(), x[..., half:].float()) * turns
        return torch.cat([turned.real, turned.imag], -1).to(x)

    def forward(self, x, keep):
        size, slips = WIDTH // HEADS, self.slips
        fused = self.qkv(x).unflatten(-1, (-1, size))
        shared = (fused.shape[2] - HEADS) // 2
        q, k, v = fused.split([HEADS, shared, shared], 2)
        if self.kind == "llama":
            q, k = self.turned(q, "offset" in slips), self.turned(k, 0)
        owners = torch.arange(HEADS) % shared if "tiled" in slips else torch.arange(HEADS) // (HEADS // shared)
        scores = torch.einsum("bqhd,bkhd->bhqk", q / math.sqrt(WIDTH if "scale" in slips else size), k[:, :, owners])
        if "padding" not in slips:
            scores = scores + (1 - keep[:, None, None].to(x)) * -1e9
        if self.kind != "bert" and "causal" not in slips:
            scores = torch.where(torch.ones_like(scores).tril() > 0, scores, -1e9)
        mixed = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v[:, :, owners])
        return self.out((mixed.flip(2) if "strange" in slips else mixed).flatten(2))


class Feed(nn.Module):
    def __init__(self, kind, ups, down, slips):
        super().__init__()
        self.kind, self.slips, self.up, self.down = kind, slips, Dense(*ups), Dense(down)

    def forward(self, x):
        x = self.up(x)
        if self.kind == "llama":
            gate, up = x.chunk(2, -1)[:: -1 if "swap" in self.slips else 1]
            return self.down(gate * torch.sigmoid(gate) * up)
        return self.down(F.gelu(x, approximate="tanh" if (self.kind == "gpt2") != ("gelu" in self.slips) else "none"))


class Stage(nn.Module):
    def __init__(self, kind, layer, slips):
        super().__init__()
        if kind == "llama":
            attention, mlp, norms = layer.self_attn, layer.mlp, (layer.input_layernorm, layer.post_attention_layernorm)
            mixing = (attention.q_proj, attention.k_proj, attention.v_proj), attention.o_proj
            feeding = (mlp.gate_proj, mlp.up_proj), mlp.down_proj
        elif kind == "gpt2":
            mixing, norms = ([layer.attn.c_attn], layer.attn.c_proj), (layer.ln_1, layer.ln_2)
            feeding = [layer.mlp.c_fc], layer.mlp.c_proj
        else:
            attention, after = layer.attention.self, layer.attention.output
            mixing = (attention.query, attention.key, attention.value), after.dense
            feeding, norms = ([layer.intermediate.dense], layer.output.dense), (after.LayerNorm, layer.output.LayerNorm)
        self.kind, self.mixer, self.feed = kind, Mixer(kind, *mixing, slips), Feed(kind, *feeding, slips)
        self.first_norm, self.second_norm = (Norm(norm, slips) for norm in norms)

    def forward(self, x, keep):
        if self.kind == "bert":
            x = self.first_norm(x + self.mixer(x, keep))
            return self.second_norm(x + self.feed(x))
        x = x + self.mixer(self.first_norm(x), keep)
        return x + self.feed(self.second_norm(x))


class Port(nn.Module):
    def __init__(self, model, *slips):
        super().__init__()
        self.kind, self.slips = model.config.model_type, slips
        self.words = nn.Parameter(model.get_input_embeddings().weight.detach().clone())
        if self.kind == "llama":
            layers, norm = model.layers, model.norm
        elif self.kind == "gpt2":
            layers, norm, self.places = model.h, model.ln_f, nn.Parameter(model.wpe.weight.detach().clone())
        else:
            layers, norm, self.pool = model.encoder.layer, model.embeddings.LayerNorm, Dense(model.pooler.dense)
            self.places = nn.Parameter(model.embeddings.position_embeddings.weight.detach().clone())
            self.kinds = nn.Parameter(model.embeddings.token_type_embeddings.weight.detach().clone())
        self.stages = nn.ModuleList(Stage(self.kind, layer, slips) for layer in layers)
        self.outer_norm = Norm(norm, slips)
        self.eval()

    def forward(self, ids, keep):
        if "first token" in self.slips:
            ids, keep = ids[:, 1:], keep[:, 1:]
        x = self.words[ids] if self.kind == "llama" else self.words[ids] + self.places[: ids.shape[1]]
        x = self.outer_norm(x + self.kinds[0]) if self.kind == "bert" else x
        for stage in self.stages:
            x = stage(x, keep)
        if self.kind != "bert":
            return self.outer_norm(x)
        return x, self.pool(x.mean(1) if "pooling" in self.slips else x[:, 0]).tanh()
