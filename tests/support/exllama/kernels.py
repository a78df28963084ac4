"""The libraries' compiled functions in plain torch, with the arguments of their C++ sources."""

import types

import numpy as np
import pytest
import torch
from torch.nn import functional

PAGE = 256


def _norm(x, weight, epsilon, *, centred=False):
    x = x.float() - x.float().mean(-1, keepdim=True) * centred
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight


def _rotate(x, sin, cos, *, neox=True):
    """In place. `x` is [batch, tokens, heads, size], and the tables are [..., tokens, width]."""
    part = x[..., : sin.shape[-1]]
    first, second = part.chunk(2, -1) if neox else (part[..., ::2], part[..., 1::2])
    turned = torch.stack([-second, first], -2 if neox else -1).flatten(-2)
    part.copy_(part.float() * cos.unsqueeze(-2) + turned.float() * sin.unsqueeze(-2))


def _unpack(words, bits):
    """Along the first axis."""
    shifts = torch.arange(0, 32, bits)[:, None]
    return ((words[:, None] >> shifts) & (2**bits - 1)).flatten(0, 1)


def _gptq(qweight, qzeros, scales, g_idx):
    rows = len(qweight) * 8
    groups = torch.arange(rows) * len(scales) // rows if g_idx.is_meta else g_idx
    zeros = _unpack(qzeros.T, 4).T + 1
    return (_unpack(qweight, 4) - zeros[groups]) * scales[groups].float()


def _encode(values, codes, scales):
    """Rounds blocks of 32 to the 8 or 4 bits that `codes` has room for."""
    blocks, is_wide = values.float().reshape(-1, 32), codes.nbytes == values.numel()
    steps = (blocks.abs().amax(1, keepdim=True) / (127 if is_wide else 7)).clamp_min(1e-6)
    whole = (blocks / steps).round().to(torch.int8)
    packed = whole if is_wide else (whole[:, :16] & 15) | (whole[:, 16:] << 4)
    codes.view(torch.int8).copy_(packed.view(codes.view(torch.int8).shape))
    scales.copy_(steps.view(scales.shape))


def _decode(codes, scales, values):
    whole = codes.view(torch.int8).reshape(scales.numel(), -1)
    whole = whole if whole.shape[1] == 32 else torch.cat([(whole << 4) >> 4, whole >> 4], 1)
    values.copy_((whole * scales.reshape(-1, 1)).view(values.shape))


class V1(types.SimpleNamespace):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_: None  # it imports functions that a forward pass never calls

    def make_q4(self, qweight, qzeros, scales, g_idx, device):
        return _gptq(qweight, qzeros, scales, g_idx)

    def q4_matmul(self, x, matrix, out):
        out.copy_(x.float() @ matrix)

    def rms_norm(self, x, weight, out, epsilon):
        out.copy_(_norm(x, weight, epsilon))

    def rope_(self, x, sin, cos, past, heads, size):
        span = slice(past, past + x.shape[1])
        _rotate(x.view(*x.shape[:2], heads, size), sin[0, :, span], cos[0, :, span])

    def q4_attn(self, x, norm, epsilon, q, k, v, *rest):
        *matrices, sin, cos, _, past, heads, key_heads, size, keys, values = rest[:12]
        for matrix, out in zip(matrices, (q, k, v), strict=True):
            out.copy_(_norm(x, norm, epsilon) @ matrix)
        self.rope_(q, sin, cos, past, heads, size)
        self.rope_(k, sin, cos, past, key_heads, size)
        keys[0, :, past], values[0, :, past] = k.view(-1, size), v.view(-1, size)

    def q4_attn_2(self, x, attended, matrix, *_):
        x += attended.float() @ matrix

    def q4_mlp(self, x, norm, epsilon, gate, up, down, *_):
        normed = _norm(x, norm, epsilon)
        x += (functional.silu(normed @ gate) * (normed @ up)) @ down


class V2(types.SimpleNamespace):
    rms_norm = V1.rms_norm

    def stloader_read(self, file, offset, size, target):
        data = torch.from_numpy(np.fromfile(file, np.uint8, size, offset=offset))
        target.copy_(data.view(target.dtype).view(target.shape))

    def head_norm(self, x, weight, bias, out, epsilon, is_rms):
        out.copy_(_norm(x, weight, epsilon, centred=not is_rms) + (0 if bias.is_meta else bias))

    def layer_norm(self, x, weight, bias, out, epsilon):
        self.head_norm(x, weight, bias, out, epsilon, False)

    def softcap_(self, x, cap):
        x.copy_((x.float() / cap).tanh() * cap)

    def rope_(self, x, sin, cos, past, heads, size, offsets, neox):
        span = slice(past, past + x.shape[1])
        _rotate(x, sin[0, :, span], cos[0, :, span], neox=neox)

    def make_q_matrix(self, weight, order, _, codes, largest, groups, __, *gptq):
        """EXL2 only as `write_exl2` makes it: 8 bits, in groups of 32."""
        zeros, scales, g_idx, bias = gptq[:4]
        if codes.is_meta:
            return _gptq(weight, zeros, scales, g_idx), 0 if bias.is_meta else bias
        scales = (_unpack(codes.T, 4).T + 1) ** 2 * largest[:, None].float()
        rows = (_unpack(weight, 8) - 128) * scales.repeat_interleave(32, 0)
        return rows if order.is_meta else rows[order.argsort()], 0

    def gemm_half_q_half(self, x, matrix, out, _):
        out.copy_(x.float() @ matrix[0] + matrix[1])

    def tensor_remap(self, words, order):
        words.copy_(words[:, order])

    def tensor_remap_4bit(self, words, order):
        codes = _unpack(words.T, 4).T[:, order].unflatten(1, (-1, 8))
        words.copy_((codes << torch.arange(0, 32, 4)).sum(2))

    def make_group_map(self, groups, rows):
        return groups

    def make_q_attn(self, *_):
        """Without a fused block, the library goes through its projections one by one."""

    make_q_mlp = make_q_moe_mlp = make_q_attn

    def fp16_to_fp8(self, values, codes, batch, start, count):
        span = slice(start, start + count)
        codes[:, span] = values[:, span].view(torch.uint8)[..., 1::2]

    def fp8_to_fp16(self, codes, values, batch, start, count):
        span = slice(start, start + count)
        values[:, span] = codes[:, span].view(torch.float8_e5m2)

    def fp16_to_q_kv(self, *given):
        for values, codes, scales in (given[:3], given[3:6]):
            _encode(*(each.narrow(1, *given[7:9]) for each in (values, codes, scales)))

    def q_to_fp16_kv(self, *given):
        for codes, values, scales in (given[:3], given[3:6]):
            _decode(*(each.narrow(1, *given[7:9]) for each in (codes, scales, values)))


class V3(types.SimpleNamespace):
    def __getattr__(self, name):
        if name.startswith("BC_"):
            return lambda *_: None  # without a fused block, it goes step by step
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_: pytest.fail(f"There is no stand-in for {name}.")

    def rms_norm(self, x, weight, out, epsilon, bias, scale, spans_heads, adds, groups=1):
        normed = _norm(x, weight.float() + bias, epsilon) * scale
        out.copy_(out + normed if adds else normed)

    def rms_norm_res_in(self, x, weight, out, residual, *rest):
        self.rms_norm(residual.add_(x), weight, out, *rest, False, False)

    def hgemm(self, x, matrix, out):
        out.copy_(x.float() @ matrix.float())

    def silu_mul(self, gate, up, out, limit):
        out.copy_(functional.silu(gate) * up)

    def gelu_mul(self, gate, up, out, limit):
        out.copy_(functional.gelu(gate, approximate="tanh") * up)

    def softcap(self, x, out, cap):
        out.copy_((x.float() / cap).tanh() * cap)

    def rope(self, q, _, k, __, frequencies, start, starts, ids, style, scale, *norms):
        positions = torch.arange(q.shape[1]) + (start if starts is None else starts[:, None])
        angles = positions[..., None] * frequencies
        angles = angles.tile(2) if style.name == "NEOX" else angles.repeat_interleave(2, -1)
        for x, weight in zip((q, k), norms, strict=False):
            if weight is not None:
                x.copy_(_norm(x, weight.float() + norms[3], norms[2]))
            _rotate(x, angles.sin() * scale, angles.cos() * scale, neox=style.name == "NEOX")

    def quant_cache_paged(self, *given):
        lengths, table = given[6:8]
        for values, codes, scales in (given[:3], given[3:6]):
            positions = lengths[:, None] + torch.arange(values.shape[1])
            places = table.gather(1, positions // PAGE), positions % PAGE
            coded = codes[places], scales[places]
            _encode(values, *coded)
            codes[places], scales[places] = coded


def paged_attention(given):
    """V3's: appends the new keys and values to each sequence's pages, and attends to them."""
    results, (before, _) = [], given.get_window_size()
    for row, past in enumerate(given.cache_seqlens.tolist()):
        positions = torch.arange(past + given.q_len)
        places = given.block_table[row][positions // PAGE], positions % PAGE
        states = []
        for at, cache, new in ((0, given.k_cache, given.k), (2, given.v_cache, given.v)):
            if given.q_cache:  # the new ones are in it already
                held = new.new_empty(len(positions), *new.shape[2:])
                _decode(given.q_cache[at][places], given.q_cache[at + 1][places], held)
            else:
                cache[places[0][past:], places[1][past:]] = new[row]
                held = cache[places]
            states.append(held.repeat_interleave(given.num_q_heads // new.shape[2], 1))
        scores = torch.einsum("qhd,khd->hqk", given.q[row].float(), states[0].float())
        scores *= given.sm_scale
        if given.softcap:
            scores = (scores / given.softcap).tanh() * given.softcap
        back = positions[past:, None] - positions
        scores[:, (back < 0) | ((back > before) & (before >= 0))] = -torch.inf
        results.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), states[1].float()))
    return torch.stack(results).half()
