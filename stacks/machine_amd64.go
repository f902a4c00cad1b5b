package stacks

import (
	"bytes"
	"encoding/binary"
)

// The numbers of registers, from the System V ABI.
const (
	PC = 16
	SP = 7

	framePointer = 6
	calleeSaved  = 1<<3 | 1<<framePointer | 0xf<<12
	addressMask  = 1<<64 - 1
)

// A signal handler returns to "mov $15, %rax; syscall", with the stack pointer at a ucontext_t.
const (
	signalReturn  = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"
	signalContext = 40 // the offset of its registers
)

// signalRegisters is their order.
var signalRegisters = [...]uint64{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, framePointer, 3, 1, 0, 2, SP, PC}

// justCalled returns the caller's registers, for a function that has yet to run.
func (t *thread) justCalled(r Registers) Registers {
	sp, _ := r.Get(SP)
	pc, _ := t.word(sp)
	r.Set(PC, pc)
	r.Set(SP, sp+8)
	return r
}

// calledFrom returns where a call of a shared library's function went, or 0. Such a call reads its
// target from a table, itself or in a stub.
func (t *thread) calledFrom(returnAddress uint64) (target uint64) {
	relative := func(end uint64, operand []byte) uint64 {
		return end + uint64(int32(binary.LittleEndian.Uint32(operand)))
	}
	var call [6]byte
	var stub [11]byte
	_, _ = t.read(call[:], returnAddress-uint64(len(call)))
	slot := relative(returnAddress, call[2:])
	if call[1] == 0xe8 {
		_, _ = t.read(stub[:], slot)
		jump := bytes.Index(stub[:7], []byte{0xff, 0x25}) // perhaps after endbr64 and bnd
		if jump < 0 {
			return 0
		}
		slot = relative(slot+uint64(jump)+6, stub[jump+2:])
	} else if call[0] != 0xff || call[1] != 0x15 {
		return 0
	}
	target, _ = t.word(slot)
	return target
}
