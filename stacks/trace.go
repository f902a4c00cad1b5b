package stacks

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"path/filepath"
	"slices"
	"time"
)

// trace is a thread's calls at one moment.
type trace struct {
	*thread
	tid     int
	calls   []call // the innermost first
	err     error
	mpiCall int // among the calls, or -1
}

func (p *process) trace(tid int, snapshot *Snapshot) *trace {
	t := &trace{thread: &thread{p, snapshot}, tid: tid, mpiCall: -1}
	t.calls, t.err = t.unwind()
	// The outermost call of MPI counts, unless the library has called the program back.
	insideProgram := false
	for i, c := range t.calls {
		if mpiCall(c.file, t.calledName(i)) != "" && (!insideProgram || p.isProgram(c.file)) {
			t.mpiCall = i
		}
		insideProgram = insideProgram || p.isProgram(c.file)
	}
	return t
}

// calledName returns the symbol of a call. For one into MPI or the C library, that is what the caller
// called, which may have jumped on and left no frame.
func (t *trace) calledName(i int) string {
	c := t.calls[i]
	if i+1 < len(t.calls) && t.calls[i+1].file != c.file && (isMPI(c.file) || isSystem(c.file)) {
		returnAddress, _ := t.calls[i+1].registers.Get(PC)
		if f, address := t.locate(t.calledFrom(returnAddress)); f.nameAt(address) != "" {
			return f.nameAt(address)
		}
	}
	return c.file.nameAt(c.address)
}

func (t *trace) runsProgram() bool {
	return slices.ContainsFunc(t.calls, func(c call) bool { return t.isProgram(c.file) })
}

// progress changes when the program gets anywhere, though not while a library only waits or polls
// for it. It sums up the registers and the stack, where loops count, outside MPI and the C library.
func (t *trace) progress() uint32 {
	own := t.calls[t.mpiCall+1:]
	for len(own) > 1 && isSystem(own[0].file) {
		own = own[1:]
	}
	if len(own) == 0 {
		return 0
	}
	inner, _ := own[0].registers.Get(SP)
	outer, _ := own[len(own)-1].registers.Get(SP)
	memory := t.savedFrom(inner)
	state, _ := binary.Append(nil, binary.LittleEndian, own[0].registers.values)
	return crc32.Update(crc32.ChecksumIEEE(state), crc32.IEEETable, memory[:min(outer-inner, uint64(len(memory)))])
}

// stack has every frame, or else those that a programmer would look for.
func (t *trace) stack(all bool, deadline time.Time) (s Stack) {
	if t.err != nil {
		s.Problem = t.err.Error()
	}
	first, end := 0, len(t.calls)
	if !all {
		first, end = max(t.mpiCall, 0), t.endOfStart()
	}
	for i := first; i < end; i++ {
		switch c := t.calls[i]; {
		case c.isSignal:
			s.Frames = append(s.Frames, Frame{Function: "<signal handler called>"})
		case c.file == nil:
			s.Frames = append(s.Frames, Frame{})
		case !all && i == t.mpiCall:
			s.Frames = append(s.Frames, Frame{Function: mpiCall(c.file, t.calledName(i))})
		case all || !isSystem(c.file):
			s.Frames = append(s.Frames, c.file.framesAt(c.address, deadline)...)
		case i+1 == end || !isSystem(t.calls[i+1].file): // the C library's insides are folded too
			s.Frames = append(s.Frames, Frame{Function: cmp.Or(t.calledName(i), filepath.Base(c.file.path))})
		}
	}
	slices.Reverse(s.Frames)
	if main := slices.IndexFunc(s.Frames, func(f Frame) bool { return f.Function == "main" }); !all && main > 0 {
		s.Frames = s.Frames[main:]
	}
	return s
}

// endOfStart returns how many calls there are without those by which the C library started the
// program or the thread.
func (t *trace) endOfStart() int {
	end := len(t.calls)
	if end > 1 && t.err == nil && isSystem(t.calls[end-2].file) {
		end--
	}
	for end > 0 && isSystem(t.calls[end-1].file) {
		end--
	}
	return cmp.Or(end, len(t.calls))
}
