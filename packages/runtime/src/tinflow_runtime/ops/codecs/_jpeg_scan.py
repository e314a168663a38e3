# cython: cdivision=True, infer_types=True, boundscheck=False, wraparound=False
"""Follows libjpeg-turbo's read position through a truncated sequential scan, without decoding it. Compiled by Cython.

What TensorFlow returns for such a file depends on which MCU is being decoded when the read-ahead reaches the end.
"""

from __future__ import annotations

from typing import Any

import cython

Size = cython.typedef(cython.Py_ssize_t)

#: libjpeg-turbo reads six bytes at a time while this many bytes per block are left, and otherwise fills its buffer.
_FAST_PATH_BYTES = cython.declare(Size, 512)
_FULL_BIT_COUNT = cython.declare(cython.int, 57)


@cython.final
@cython.cclass
class ScanReader:
    """The bit buffer of libjpeg-turbo over the input source of TensorFlow.

    At the end of the data, that source rewinds to where the current MCU began. `rewinds` receives those offsets.
    """

    data: cython.const[cython.uchar][::1]
    rewinds: cython.longlong[::1]
    offset: Size
    mcu_offset: Size
    bits: cython.ulonglong
    bit_count: cython.int
    is_fast: cython.bint
    is_at_marker: cython.bint
    #: Whether the data has ended and there is nothing to rewind to, or `rewinds` is full.
    is_exhausted: cython.bint
    rewind_count = cython.declare(Size, visibility="readonly")

    def __init__(self, data: bytes, offset: int, rewinds: Any) -> None:
        self.data, self.offset, self.rewinds = data, offset, rewinds

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _read_byte(self) -> cython.int:
        if self.offset >= self.data.shape[0]:
            if self.mcu_offset >= self.data.shape[0] or self.rewind_count == self.rewinds.shape[0]:
                self.is_exhausted = True
                return 0
            self.offset = self.rewinds[self.rewind_count] = self.mcu_offset
            self.rewind_count += 1
        self.offset += 1
        return self.data[self.offset - 1]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _read_data_byte(self) -> cython.int:
        """Returns the next byte without its stuffing, and sets `is_at_marker` if it starts a marker instead."""
        byte: cython.int = self._read_byte()
        following: cython.int = byte
        while following == 0xFF:
            following = self._read_byte()
        self.is_at_marker = byte == 0xFF and following != 0
        return byte

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _require_bits(self, count: cython.int) -> cython.void:
        if self.bit_count >= (17 if self.is_fast else count):
            return
        target: cython.int = self.bit_count + 48 if self.is_fast else _FULL_BIT_COUNT
        while self.bit_count < target:
            byte: cython.int = 0 if self.is_at_marker else self._read_data_byte()
            self.bits = self.bits << 8 | (0 if self.is_at_marker else byte)
            self.bit_count += 8

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _skip_coefficient(self, table: cython.pointer(cython.ushort)) -> cython.int:
        """Skips a Huffman code and the value bits after it. Returns the code's symbol."""
        self._require_bits(8)
        code: cython.int = self.bits >> (self.bit_count - 8) & 0xFF
        entry: cython.int = table[code << 8]
        if entry >> 8 <= 8:
            self.bit_count -= entry >> 8
        else:
            # A longer code is read as 9 bits and then bit by bit, which decides when the buffer is refilled.
            if not self.is_fast:
                self._require_bits(9)
            self.bit_count -= 8
            for length in range(9, 18):
                if not self.is_fast:
                    self._require_bits(1)
                self.bit_count -= 1
                code = code << 1 | (self.bits >> self.bit_count & 1)
                if length == 17 or (entry := table[code << (16 - length)]) >> 8 == length:
                    break
        if entry & 15:
            self._require_bits(entry & 15)
            self.bit_count -= entry & 15
        return entry & 0xFF

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _skip_block(
        self, dc_table: cython.pointer(cython.ushort), ac_table: cython.pointer(cython.ushort)
    ) -> cython.void:
        self._skip_coefficient(dc_table)
        index: cython.int = 1
        while index < 64:
            symbol: cython.int = self._skip_coefficient(ac_table)
            if symbol & 15 == 0 and symbol != 0xF0:
                return
            index += (symbol >> 4) + 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _skip_restart_marker(self) -> cython.void:
        while not self.is_at_marker and not self.is_exhausted:
            self.mcu_offset = self.offset
            self._read_data_byte()
        self.bit_count, self.is_at_marker = 0, False

    def skip_mcus(self, tables: cython.ushort[:, :, ::1], mcu_count: Size, restart_interval: Size) -> int:
        """Returns how many MCUs are complete when the reader is exhausted, or `mcu_count`.

        `tables[block, is_ac]` maps each 16 bits to the length of the code that they start with, times 256, plus its
        symbol. An invalid code has length 17.
        """
        if tables.shape[1] != 2 or tables.shape[2] != 1 << 16:
            raise ValueError("tables must have shape [block_count, 2, 65536]")
        mcu: Size = 0
        block: Size
        with cython.nogil:
            while mcu < mcu_count:
                if restart_interval and mcu and mcu % restart_interval == 0:
                    self._skip_restart_marker()
                self.mcu_offset = self.offset
                bytes_left: Size = self.data.shape[0] - self.offset
                self.is_fast = not restart_interval and bytes_left >= _FAST_PATH_BYTES * tables.shape[0]
                for block in range(tables.shape[0]):
                    self._skip_block(cython.address(tables[block, 0, 0]), cython.address(tables[block, 1, 0]))
                if self.is_exhausted:
                    break
                mcu += 1
        return mcu

    @property
    def can_rewind(self) -> bool:
        """Whether there is data between the start of the last MCU and the end."""
        return self.mcu_offset < self.data.shape[0]
