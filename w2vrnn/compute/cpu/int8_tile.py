"""The register tile of int8 products, for each instruction set, and its portable twins.

Weights are signed bytes. x86's instructions take unsigned bytes on the other side, so there a zero point is added to
the activations, and taken out of the sums again. The sums are 32-bit integers, kept in the bits of float vectors.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir

from w2vrnn.compute.cpu import host, simd, tile
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.compute.cpu.simd import FLOATS, INTS, Builder, Value, emit_call, integers, load, store
from w2vrnn.compute.cpu.tile import PANEL, Tile

BYTES, SHORTS = ir.VectorType(ir.IntType(8), 4 * LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
HEADER = 2 * PANEL  # before a panel's words: each column's scale, and then what the zero point adds to its sum


# The leaves: each adds four products of bytes to each of a vector's sums.


def _vnni(builder: Builder, total: Value, x: Value, w: Value) -> Value:
    """AVX-512 VNNI, and AVX-VNNI on half the width."""
    return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INTS, [total, x, w])


def _avx(builder: Builder, total: Value, x: Value, w: Value) -> Value:
    """Pairs of products are first added in 16 bits. That would saturate, unless the activations keep to 7 bits."""
    first, second = (
        ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if LANES == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    )
    pairs = emit_call(builder, f"llvm.x86.{first}", SHORTS, [builder.bitcast(x, BYTES), builder.bitcast(w, BYTES)])
    ones = ir.Constant(SHORTS, [1] * (2 * LANES))
    return builder.add(total, emit_call(builder, f"llvm.x86.{second}", INTS, [pairs, ones]))


def _neon(builder: Builder, total: Value, x: Value, w: Value) -> Value:
    operands = [total, builder.bitcast(x, BYTES), builder.bitcast(w, BYTES)]
    return emit_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTS, operands)


def _portable(builder: Builder, total: Value, x: Value, w: Value, is_signed: bool) -> Value:
    shift_x = builder.ashr if is_signed else builder.lshr
    for byte in range(4):
        to_top = integers(24 - 8 * byte)
        x_byte = shift_x(builder.shl(x, to_top), integers(24))
        w_byte = builder.ashr(builder.shl(w, to_top), integers(24))
        total = builder.add(total, builder.mul(x_byte, w_byte))
    return total


def _on_floats(leaf: tile.Leaf) -> tile.Leaf:
    def emit(builder: Builder, *operands: Value) -> Value:
        return builder.bitcast(leaf(builder, *(builder.bitcast(each, INTS) for each in operands)), FLOATS)

    return emit


def _dequantize(builder: Builder, sums: list[Value], row: Value, columns: Value) -> Value:
    """The row's scale stands just before its words."""

    def before(address: Value, distance: int) -> Value:
        return builder.gep(address, [simd.I32(-distance)])

    total = builder.sitofp(functools.reduce(builder.add, (builder.bitcast(each, INTS) for each in sums)), FLOATS)
    total = builder.fsub(total, simd.emit_load(builder, before(columns, PANEL)))
    row_scale = simd.emit_splat(builder, builder.load(before(row, 1)))
    return builder.fmul(total, builder.fmul(row_scale, simd.emit_load(builder, before(columns, HEADER))))


_SIGNED, _UNSIGNED = (_on_floats(functools.partial(_portable, is_signed=each)) for each in (True, False))
_HOSTS: dict[str, tuple[Any, Any, int, int]] = {
    # The leaf and its twin; the largest size of an activation, and its zero point.
    "AVX-512 VNNI": (_on_floats(_vnni), _UNSIGNED, 127, 128),
    "AVX-VNNI": (_on_floats(_vnni), _UNSIGNED, 127, 128),
    "AVX-512": (_on_floats(_avx), _UNSIGNED, 63, 64),
    "AVX2": (_on_floats(_avx), _UNSIGNED, 63, 64),
    "NEON dot product": (_on_floats(_neon), _SIGNED, 127, 0),
    "portable": (_SIGNED, _SIGNED, 127, 0),
}
_LEAF, _TWIN, LARGEST_ACTIVATION, ZERO_POINT = _HOSTS[host.INT8]
_native_tiles, _twin_tiles = tile.tiles(_LEAF, _dequantize), tile.tiles(_TWIN, _dequantize)
_native_leaf, _twin_leaf = simd.ternary(_LEAF), simd.ternary(_TWIN)


@kernel
def native(tile: Tile) -> None:
    _native_tiles(tile)


@kernel
def portable(tile: Tile) -> None:
    _twin_tiles(tile)


@kernel
def _both_leaves(values: np.ndarray, out: np.ndarray) -> None:
    total, x, w = load(values, 0), load(values, LANES), load(values, 2 * LANES)
    store(out, 0, _native_leaf(total, x, w))
    store(out, LANES, _twin_leaf(total, x, w))


def agrees_with_twin() -> bool:
    """On the extremes of both operands."""
    ramp = np.arange(4 * LANES)
    x = np.where(ramp % 3, LARGEST_ACTIVATION, -LARGEST_ACTIVATION) + ZERO_POINT
    w = np.where(ramp % 5, 127 - ramp // 8, -127)
    results = np.zeros((2, LANES), np.int32)
    _both_leaves(np.concatenate([ramp, x, w]).astype(np.uint8).view(np.float32), results.ravel().view(np.float32))
    return np.array_equal(results[0], results[1])
