"""What a .tflite file holds, read from its bytes as LiteRT's schema.fbs lays them out."""

from __future__ import annotations

import struct

from parity.engines._flatbuffer import FlatBuffer

FLOAT16, INT16, INT4, INT2, UINT4 = 1, 7, 17, 19, 20  # types of tensors
NARROW_TYPES = {INT4: 4, UINT4: 4, INT2: 2}
ASSIGN_VARIABLE = 144
# Ops that only pick or rearrange values: EMBEDDING_LOOKUP, RESHAPE, GATHER and TRANSPOSE. Weights pass through them.
MOVES_DATA = (7, 22, 36, 39)


class File:
    def __init__(self, data: bytes) -> None:
        self.buffer = FlatBuffer(data)
        self.root = self.buffer.number("I", 0)
        self.graphs = self.buffer.children(self.root, 2)
        self.op_codes = self.buffer.children(self.root, 1)

    def builtin(self, op_code: int) -> int:
        """Codes up to 127 may stand in an older field of one byte."""
        return max(self.buffer.integer(op_code, 0, "b"), self.buffer.integer(op_code, 3))

    def integers(self, table: int, index: int) -> list[int]:
        return [self.buffer.number("i", at) for at in self.buffer.elements(table, index, 4)]

    def type_of(self, tensor: int) -> int:
        return self.buffer.integer(tensor, 1, "b")

    def is_quantised(self, tensor: int) -> bool:
        parameters = self.buffer.child(tensor, 4)
        has_blocks = self.buffer.integer(parameters, 4, "B")  # Their scales are tensors of their own.
        return bool(has_blocks) or any(map(self.buffer.real, self.buffer.elements(parameters, 2, 4)))

    def tensors(self) -> list[int]:
        return [tensor for graph in self.graphs for tensor in self.buffer.children(graph, 0)]

    def activations(self) -> list[int]:
        """The inputs, and what ops compute."""
        found = []
        for graph in self.graphs:
            tensors, indices = self.buffer.children(graph, 0), self.integers(graph, 1)
            for op in self.buffer.children(graph, 3):
                if self.builtin(self.op_codes[self.buffer.integer(op, 0, "I")]) not in MOVES_DATA:
                    indices += self.integers(op, 2)
            found += [tensors[index] for index in indices]
        return found

    def precision(self) -> str:
        if quantised := [self.type_of(tensor) for tensor in self.activations() if self.is_quantised(tensor)]:
            return "int16" if quantised.count(INT16) > len(quantised) / 2 else "int8"
        if any(map(self.is_quantised, self.tensors())):
            return "dynamic"
        return "fp16" if FLOAT16 in map(self.type_of, self.tensors()) else "fp32"

    def narrow_bits(self) -> int | None:
        """The width of the narrowest weights, if some have fewer than 8 bits."""
        return min(
            (NARROW_TYPES[kind] for kind in map(self.type_of, self.tensors()) if kind in NARROW_TYPES), default=None
        )

    def flex_ops(self) -> list[str]:
        """The TensorFlow ops that the converter left as they were."""
        custom = [self.buffer.text(name) for code in self.op_codes if (name := self.buffer.child(code, 1))]
        return sorted({name.removeprefix("Flex") for name in custom if name.startswith("Flex")})

    def keeps_state(self) -> bool:
        has_variable = any(self.buffer.integer(tensor, 5, "B") for tensor in self.tensors())
        return has_variable or ASSIGN_VARIABLE in map(self.builtin, self.op_codes)

    def signatures(self) -> list[str]:
        return [self.buffer.text(self.buffer.child(one, 2)) for one in self.buffer.children(self.root, 7)]

    def with_only(self, signature: str) -> bytes:
        """A copy that has this signature alone, with its graph as the main one. No op or weight changes.

        LiteRT shows the inner tensors of the main graph only, and device runners run no other.
        """
        data = bytearray(self.buffer.data)
        chosen = self.buffer.children(self.root, 7)[self.signatures().index(signature)]
        listed, graph_places = self.buffer.elements(self.root, 7, 4), self.buffer.elements(self.root, 2, 4)
        struct.pack_into("<II", data, listed.start - 4, 1, chosen - listed.start)
        if index := self.buffer.integer(chosen, 4, "I"):
            struct.pack_into("<I", data, self.buffer.field(chosen, 4), 0)
            for place, graph in (graph_places[0], self.graphs[index]), (graph_places[index], self.graphs[0]):
                struct.pack_into("<I", data, place, graph - place)
        return bytes(data)
