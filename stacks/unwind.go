package stacks

import (
	"encoding/binary"
	"errors"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// maxCalls is how many we follow, from the innermost.
const maxCalls = 1024

// thread is a snapshot in its process.
type thread struct {
	*process
	*Snapshot
}

// call is one frame as the machine has it.
type call struct {
	registers Registers
	file      *file  // nil for code that is in none
	address   uint64 // in the file, of the instruction that is under way
	isSignal  bool   // it stands for the kernel's call of a handler
}

var (
	errOutermost = errors.New("there is no caller")
	errLost      = errors.New("its callers could not be found")
)

// unwind returns the calls, the innermost first, and why there are no more if that is not all.
func (t *thread) unwind() (calls []call, err error) {
	// In a caller, the program counter is just past the instruction that counts.
	for registers, isCaller := t.Registers, false; len(calls) < maxCalls; {
		pc, _ := registers.Get(PC)
		c := call{registers: registers, isSignal: isCaller && t.returnsFromSignal(pc)}
		if isCaller && !c.isSignal {
			pc--
		}
		c.file, c.address = t.locate(pc)
		calls = append(calls, c)
		if registers, err = t.caller(c, isCaller); errors.Is(err, errOutermost) {
			return calls, nil
		} else if err != nil {
			return calls, err
		}
		isCaller = !c.isSignal
		pc, _ = registers.Get(PC)
		if isCaller && pc == 0 {
			return calls, nil
		}
		registers.Set(PC, pc&addressMask)
	}
	return calls, errors.New("its outer calls are left out")
}

func (t *thread) returnsFromSignal(pc uint64) bool {
	var code [len(signalReturn)]byte
	_, err := t.read(code[:], pc)
	return err == nil && string(code[:]) == signalReturn
}

func (t *thread) caller(c call, isCaller bool) (r Registers, err error) {
	sp, _ := c.registers.Get(SP)
	if c.isSignal {
		for i, number := range signalRegisters {
			value, readable := t.word(sp + signalContext + 8*uint64(i))
			if !readable {
				return r, errLost
			}
			r.Set(number, value)
		}
		return r, nil
	}
	pc, _ := c.registers.Get(PC)
	switch rules := c.file.rulesAt(c.address); {
	case rules != nil:
		r, err = t.byRules(rules, c.registers, isCaller)
	case !isCaller && t.mappingOf(pc) == nil: // a call through a wild pointer
		r = t.justCalled(c.registers)
	default:
		r, err = t.byFramePointer(c.registers)
	}
	if callersSP, _ := r.Get(SP); err == nil && (callersSP < sp || callersSP == sp && isCaller) {
		return r, errLost
	}
	return r, err
}

// byFramePointer is for code that has no rules, such as some assembler's or a JIT's.
func (t *thread) byFramePointer(callee Registers) (r Registers, err error) {
	record, known := callee.Get(framePointer)
	saved, _ := t.word(record)
	pc, _ := t.word(record + 8)
	if !known || t.mappingOf(pc&addressMask) == nil {
		return r, errLost
	}
	r.Set(framePointer, saved)
	r.Set(PC, pc)
	r.Set(SP, record+16)
	return r, nil
}

// byRules follows DWARF's call frame information. The CFA is the caller's stack pointer.
func (t *thread) byRules(rules *frame.FrameContext, callee Registers, isCaller bool) (r Registers, err error) {
	returnRule, stated := rules.Regs[rules.RetAddrReg]
	if isCaller && (!stated || returnRule.Rule == frame.RuleUndefined) {
		return r, errOutermost
	}
	cfa, known := t.apply(rules.CFA, callee, 0)
	if !known {
		return r, errLost
	}
	r = callee.only(calleeSaved | 1<<rules.RetAddrReg&^(1<<PC))
	for number, rule := range rules.Regs {
		if value, known := t.apply(rule, callee, cfa); known {
			r.Set(number, value)
		}
	}
	pc, known := r.Get(rules.RetAddrReg)
	if !known {
		return r, errLost
	}
	r = r.only(calleeSaved)
	r.Set(PC, pc)
	r.Set(SP, cfa)
	return r, nil
}

func (t *thread) apply(rule frame.DWRule, callee Registers, cfa uint64) (value uint64, known bool) {
	switch rule.Rule {
	case frame.RuleOffset:
		return t.word(cfa + uint64(rule.Offset))
	case frame.RuleValOffset:
		return cfa + uint64(rule.Offset), true
	case frame.RuleCFA, frame.RuleRegister:
		value, known = callee.Get(rule.Reg)
		return value + uint64(rule.Offset), known
	case frame.RuleValExpression:
		return t.evaluate(rule.Expression, callee, cfa)
	case frame.RuleExpression:
		if address, known := t.evaluate(rule.Expression, callee, cfa); known {
			return t.word(address)
		}
	}
	return 0, false
}

func (t *thread) evaluate(expression []byte, callee Registers, cfa uint64) (value uint64, known bool) {
	registers := op.DwarfRegisters{CFA: int64(cfa), ByteOrder: binary.LittleEndian}
	for number := range uint64(len(callee.values)) {
		if value, known := callee.Get(number); known {
			registers.AddReg(number, op.DwarfRegisterFromUint64(value))
		}
	}
	if cfa != 0 {
		expression = append([]byte{byte(op.DW_OP_call_frame_cfa)}, expression...)
	}
	err := safely(func() error {
		result, _, err := op.ExecuteStackProgram(registers, expression, 8, t.read)
		value = uint64(result)
		return err
	})
	return value, err == nil
}

func (t *thread) word(address uint64) (value uint64, readable bool) {
	var bytes [8]byte
	_, err := t.read(bytes[:], address)
	return binary.LittleEndian.Uint64(bytes[:]), err == nil
}

func (t *thread) read(into []byte, address uint64) (int, error) {
	if saved := t.savedFrom(address); len(saved) >= len(into) {
		return copy(into, saved), nil
	}
	return t.memory.ReadAt(into, int64(address))
}

func (s *Snapshot) savedFrom(address uint64) []byte {
	if offset := address - s.MemoryStart; offset < uint64(len(s.Memory)) {
		return s.Memory[offset:]
	}
	return nil
}
