package stacks

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/go-delve/delve/pkg/dwarf/frame"
)

// file is a program or a library. It is read with system calls and not mapped, since a page
// fault on a dead file server would stop all of Go.
type file struct {
	path    string
	root    string // of a process that uses it
	budget  *budget
	problem string

	contents io.ReaderAt
	elf      *elf.File // nil if it cannot be read
	entries  frame.FrameDescriptionEntries
	symbols  symbols
	source   *source // nil until it is first needed

	rules  map[uint64]*frame.FrameContext
	names  map[uint64]string
	frames map[uint64][]Frame
}

// budget is the bytes of sections that a host has read.
type budget struct{ used atomic.Uint64 }

// maxBytes is the limit for those. Debug information may take all but the reserve.
const (
	maxBytes     = 512 << 20
	reserveBytes = 128 << 20
)

var errTooLarge = errors.New("it is too large to read")

func (b *budget) take(size, limit uint64) error {
	if size > limit || b.used.Load()+size > limit {
		return errTooLarge
	}
	b.used.Add(size)
	return nil
}

// safely turns a panic into an error. The libraries that read ELF and DWARF may panic at damage.
func safely(read func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("it is damaged")
		}
	}()
	return read()
}

func openRegular(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	return f, nil
}

// load takes the result of opening the file.
func (f *file) load(contents io.ReaderAt, err error) {
	f.rules, f.names, f.frames = map[uint64]*frame.FrameContext{}, map[uint64]string{}, map[uint64][]Frame{}
	if err == nil {
		f.contents = contents
		err = safely(func() (err error) {
			f.elf, err = elf.NewFile(contents)
			return err
		})
	}
	if f.elf != nil {
		err = errors.Join(safely(f.readRules), safely(func() error { return f.symbols.read(f.elf, f.budget) }))
	}
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		f.problem = "cannot read the file: " + cause
	}
}

func (f *file) close() {
	if closer, ok := f.contents.(io.Closer); ok {
		closer.Close()
	}
}

func (f *file) addressOf(offset uint64) uint64 {
	if f.elf != nil {
		for _, p := range f.elf.Progs {
			if p.Type == elf.PT_LOAD && offset-p.Off < p.Filesz {
				return offset - p.Off + p.Vaddr
			}
		}
	}
	return offset
}

func (f *file) readRules() error {
	for _, name := range []string{".eh_frame", ".debug_frame"} {
		section := f.elf.Section(name)
		if section == nil || section.Type == elf.SHT_NOBITS {
			continue
		}
		const growth = 4 // an entry takes more room than its bytes
		if err := f.budget.take(growth*min(section.Size, maxBytes), maxBytes); err != nil {
			return err
		}
		data, err := section.Data()
		if err != nil {
			return err
		}
		entries, err := frame.Parse(data, binary.LittleEndian, 0, 8, section.Addr)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		f.entries = append(f.entries, entries...)
	}
	return nil
}

// rulesAt returns nil where there are none. Few addresses are asked for, so a sort would not pay.
func (f *file) rulesAt(address uint64) *frame.FrameContext {
	if f == nil {
		return nil
	}
	rules, known := f.rules[address]
	if known {
		return rules
	}
	if i := slices.IndexFunc(f.entries, func(e *frame.FrameDescriptionEntry) bool { return e.Cover(address) }); i >= 0 {
		_ = safely(func() (err error) {
			if rules, err = f.entries[i].EstablishFrame(address); err != nil {
				rules, err = withoutSigning(*f.entries[i]).EstablishFrame(address)
			}
			return err
		})
	}
	f.rules[address] = rules
	return rules
}

// withoutSigning blanks the instruction by which arm64 says that a return address is signed,
// which the library does not know. Such a byte is an instruction if the library stops at it.
func withoutSigning(entry frame.FrameDescriptionEntry) *frame.FrameDescriptionEntry {
	const negateState = 0x2d
	instructions := slices.Clone(entry.Instructions)
	for i, b := range instructions {
		if b != negateState {
			continue
		}
		entry.Instructions = slices.Concat(instructions[:i+1], make([]byte, 8)) // with room for further operands
		if _, err := entry.EstablishFrame(math.MaxUint64); err != nil {
			instructions[i] = frame.DW_CFA_nop
		}
	}
	entry.Instructions = instructions
	return &entry
}

// nameAt returns a function's name as the file's own symbols have it.
func (f *file) nameAt(address uint64) string {
	if f == nil {
		return ""
	}
	name, known := f.names[address]
	if !known {
		name = f.symbols.at(address)
		f.names[address] = name
	}
	return name
}

// symbols is those of functions.
type symbols []symbol

type symbol struct {
	start, size uint64
	name        string
}

func (s *symbols) read(file *elf.File, b *budget) error {
	table, read := file.SectionByType(elf.SHT_SYMTAB), file.Symbols
	if table == nil {
		table, read = file.SectionByType(elf.SHT_DYNSYM), file.DynamicSymbols
	}
	if table == nil {
		return nil
	}
	const growth = 4
	if err := b.take(growth*min(table.Size, maxBytes)+min(file.Sections[table.Link].Size, maxBytes), maxBytes); err != nil {
		return err
	}
	all, err := read()
	for _, entry := range all {
		if elf.ST_TYPE(entry.Info) == elf.STT_FUNC && entry.Section != elf.SHN_UNDEF {
			*s = append(*s, symbol{entry.Value, entry.Size, entry.Name})
		}
	}
	return err
}

// at prefers, of a function's names, the one that its callers wrote.
func (s symbols) at(address uint64) (name string) {
	rank := func(name string) int { return 1000*(len(name)-len(strings.TrimLeft(name, "_"))) + len(name) }
	for _, candidate := range s {
		if address-candidate.start < candidate.size && (name == "" || rank(candidate.name) < rank(name)) {
			name = candidate.name
		}
	}
	return name
}
