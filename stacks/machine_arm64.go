package stacks

// The numbers of registers, from Arm's "DWARF for the Arm 64-bit Architecture".
const (
	PC = 32
	SP = 31

	framePointer = 29
	linkRegister = 30
	calleeSaved  = 0x7ff << 19
	addressMask  = 1<<48 - 1 // the bits above may authenticate a return address
)

// A signal handler returns to "mov x8, #139; svc 0", with the stack pointer at a siginfo_t and
// a ucontext_t.
const (
	signalReturn  = "\x68\x11\x80\xd2\x01\x00\x00\xd4"
	signalContext = 128 + 176 + 8 // the offset of its registers
)

// signalRegisters is their order.
var signalRegisters = [...]uint64{
	0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, framePointer, linkRegister, SP, PC,
}

// justCalled returns the caller's registers, for a function that has yet to run.
func (t *thread) justCalled(r Registers) Registers {
	pc, _ := r.Get(linkRegister)
	r.Set(PC, pc)
	return r
}

// calledFrom returns where a call of a shared library's function went, or 0. Such a call is a bl
// to a stub, which finds its target in a table with adrp and ldr.
func (t *thread) calledFrom(returnAddress uint64) (target uint64) {
	const landingPad = 0xd503245f // bti c
	instruction := func(address uint64) uint32 {
		word, _ := t.word(address)
		return uint32(word)
	}
	bl := instruction(returnAddress - 4)
	stub := returnAddress - 4 + uint64(int32(bl<<6)>>4)
	if instruction(stub) == landingPad {
		stub += 4
	}
	adrp, ldr := instruction(stub), instruction(stub+4)
	if bl>>26 != 0x25 || adrp&0x9f00001f != 0x90000010 || ldr&0xffc003ff != 0xf9400211 {
		return 0
	}
	pages := int64(int32(adrp>>5<<13)>>11 | int32(adrp>>29&3))
	target, _ = t.word(stub&^0xfff + uint64(pages<<12) + 8*uint64(ldr>>10&0xfff))
	return target
}
