package stacks

import "math/bits"

// Snapshot is a thread at one moment.
type Snapshot struct {
	Registers Registers
	// Memory begins at MemoryStart, near the stack pointer. What lies beyond it is read later,
	// from a thread that runs again.
	Memory      []byte
	MemoryStart uint64
	// SameWait is set if the thread still sleeps in the call that an earlier stop interrupted.
	SameWait bool
}

// Registers go by their numbers in DWARF. Any may be unknown.
type Registers struct {
	values [33]uint64
	known  uint64
}

// Set makes a register known.
func (r *Registers) Set(number, value uint64) {
	if number < uint64(len(r.values)) {
		r.values[number], r.known = value, r.known|1<<number
	}
}

// Get returns a register, if it is known.
func (r *Registers) Get(number uint64) (value uint64, known bool) {
	if number >= uint64(len(r.values)) || r.known>>number&1 == 0 {
		return 0, false
	}
	return r.values[number], true
}

// only forgets the registers that are not in a mask.
func (r Registers) only(mask uint64) (kept Registers) {
	for rest := r.known & mask; rest != 0; rest &= rest - 1 {
		number := uint64(bits.TrailingZeros64(rest))
		kept.Set(number, r.values[number])
	}
	return kept
}
