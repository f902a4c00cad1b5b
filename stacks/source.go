package stacks

import (
	"bytes"
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"time"
)

// source is a file's debug information, from itself or from a file beside it.
type source struct {
	ready   chan struct{} // closed once the rest has been set
	dwarf   *dwarf.Data   // nil if there is none
	symbols symbols       // of a separate file
	err     error
}

// framesAt returns the calls at an address, the innermost first: more than one where functions
// were inlined. They have no lines if those have not been read by the deadline.
func (f *file) framesAt(address uint64, deadline time.Time) []Frame {
	if frames, known := f.frames[address]; known {
		return frames
	}
	if f.source == nil && time.Until(deadline) < 0 {
		return []Frame{f.bareFrameAt(address)}
	}
	if f.source == nil {
		f.source = &source{ready: make(chan struct{})}
		go f.source.load(f)
	}
	select {
	case <-f.source.ready:
	case <-time.After(max(time.Until(deadline), time.Millisecond)):
		return []Frame{f.bareFrameAt(address)}
	}
	var frames []Frame
	err := f.source.err
	if f.source.dwarf != nil {
		err = safely(func() (err error) {
			frames, err = f.source.framesAt(address)
			return err
		})
	}
	if frames == nil {
		frames = make([]Frame, 1)
	}
	// A symbol has the module or class, which DWARF's plain name lacks.
	outer := &frames[len(frames)-1]
	if name := cmp.Or(f.nameAt(address), f.source.symbols.at(address)); name != "" && (name != fortranMain || outer.Function == "") {
		outer.Function = readable(name)
	}
	if outer.Function == "" {
		outer.Address = address
	}
	outer.Problem = f.problem
	if err != nil && f.problem == "" {
		outer.Problem = "cannot read the debug information: " + err.Error()
	}
	for i := range frames {
		frames[i].Module = f.path
	}
	f.frames[address] = frames
	return frames
}

// bareFrameAt reads no debug information.
func (f *file) bareFrameAt(address uint64) Frame {
	frame := Frame{Function: readable(f.nameAt(address)), Module: f.path, Problem: f.problem}
	if frame.Function == "" {
		frame.Address = address
	}
	return frame
}

func (s *source) load(f *file) {
	defer close(s.ready)
	if f.elf == nil {
		return
	}
	s.err = safely(func() error {
		if f.elf.Section(".debug_info") != nil {
			return s.read(f.elf, f.budget)
		}
		for _, candidate := range debugFiles(f) {
			if found, err := s.readSeparate(candidate, f); found {
				return err
			}
		}
		return nil
	})
}

// debugFile is a place where one may be, by the rules of gdb's manual ("Separate Debug Files").
type debugFile struct {
	path     string
	checksum []byte // nil if its path tells the build
}

func debugFiles(f *file) (files []debugFile) {
	const global, noteHeader = "/usr/lib/debug", 16
	if note := smallSection(f.elf, ".note.gnu.build-id"); len(note) > noteHeader {
		id := hex.EncodeToString(note[noteHeader:])
		files = append(files, debugFile{path: global + "/.build-id/" + id[:2] + "/" + id[2:] + ".debug"})
	}
	link := smallSection(f.elf, ".gnu_debuglink")
	if name, rest, _ := bytes.Cut(link, []byte{0}); len(rest) >= 4 {
		dir := filepath.Dir(f.path)
		for _, dir := range []string{dir, dir + "/.debug", global + dir} {
			files = append(files, debugFile{dir + "/" + string(name), rest[len(rest)-4:]})
		}
	}
	return files
}

func smallSection(file *elf.File, name string) (data []byte) {
	if section := file.Section(name); section != nil && section.Size < 4096 {
		data, _ = section.Data()
	}
	return data
}

func (s *source) readSeparate(candidate debugFile, f *file) (found bool, err error) {
	contents, err := openRegular(f.root + candidate.path)
	if err != nil {
		return false, nil
	}
	defer contents.Close()
	if candidate.checksum != nil {
		sum := crc32.NewIEEE()
		if _, err := io.Copy(sum, io.LimitReader(contents, 8*maxBytes)); err != nil || sum.Sum32() != binary.LittleEndian.Uint32(candidate.checksum) {
			return false, nil
		}
	}
	separate, err := elf.NewFile(contents)
	if err != nil {
		return true, err
	}
	return true, cmp.Or(s.symbols.read(separate, f.budget), s.read(separate, f.budget))
}

// read leaves out the sections about variables, which elf.File's own method would read too.
func (s *source) read(file *elf.File, b *budget) (err error) {
	names := []string{"abbrev", "info", "line", "ranges", "str", "addr", "line_str", "str_offsets", "rnglists"}
	var size uint64
	for _, name := range names {
		if section := file.Section(".debug_" + name); section != nil {
			size += min(section.Size, maxBytes)
		}
	}
	if err := b.take(size, maxBytes-reserveBytes); err != nil {
		return err
	}
	data := map[string][]byte{}
	for _, name := range names {
		if section := file.Section(".debug_" + name); section != nil {
			data[name] = make([]byte, section.Size)
			if _, err := io.ReadFull(section.Open(), data[name]); err != nil {
				return err
			}
		}
	}
	if data["info"] == nil {
		return nil
	}
	if s.dwarf, err = dwarf.New(data["abbrev"], nil, nil, data["info"], data["line"], nil, data["ranges"], data["str"]); err != nil {
		return err
	}
	for _, name := range names[5:] { // those of DWARF 5
		err = cmp.Or(err, s.dwarf.AddSection(".debug_"+name, data[name]))
	}
	return err
}

func (s *source) framesAt(address uint64) (frames []Frame, err error) {
	entries := s.dwarf.Reader()
	unit, err := entries.SeekPC(address)
	if errors.Is(err, dwarf.ErrUnknownPC) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	lines, err := s.dwarf.LineReader(unit)
	if lines == nil {
		return nil, err
	}
	place := placeOf(lines, address)
	for _, function := range slices.Backward(s.functionsAt(entries, address)) {
		place.Function, place.Inlined = s.nameOf(function), function.Tag == dwarf.TagInlinedSubroutine
		frames = append(frames, place)
		line, _ := function.Val(dwarf.AttrCallLine).(int64)
		file, _ := function.Val(dwarf.AttrCallFile).(int64)
		place = Frame{}
		if files := lines.Files(); line > 0 && files[file] != nil {
			place.File, place.Line = files[file].Name, int(line)
		}
	}
	if frames == nil {
		frames = []Frame{place}
	}
	return frames, nil
}

// placeOf reads on to the end, since a unit's sequences of lines need not be in order.
func placeOf(lines *dwarf.LineReader, address uint64) Frame {
	var row, next dwarf.LineEntry
	for row.EndSequence = true; lines.Next(&next) == nil; row = next {
		if !row.EndSequence && row.Address <= address && address < next.Address && row.File != nil {
			return Frame{File: row.File.Name, Line: row.Line}
		}
	}
	return Frame{}
}

// functionsAt reads the rest of a unit. It returns a function, and those that are inlined
// into each other there. Any entry may hold functions, as Fortran's modules and programs do.
func (s *source) functionsAt(entries *dwarf.Reader, address uint64) (functions []*dwarf.Entry) {
	for depth, until := 1, 0; depth > until; {
		entry, err := entries.Next()
		switch {
		case err != nil || entry == nil:
			return functions
		case entry.Tag == 0:
			depth--
		case entry.Tag == dwarf.TagSubprogram || entry.Tag == dwarf.TagInlinedSubroutine:
			ranges, _ := s.dwarf.Ranges(entry)
			if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] != 0 && r[0] <= address && address < r[1] }) {
				functions, until = append(functions, entry), depth
			}
		}
		if entry.Children {
			depth++
		}
	}
	return functions
}

// nameOf follows references to the function's declaration.
func (s *source) nameOf(entry *dwarf.Entry) (name string) {
	const maxReferences = 4
	for range maxReferences {
		if linked, _ := entry.Val(dwarf.AttrLinkageName).(string); linked != "" && linked != fortranMain {
			return readable(linked)
		}
		plain, _ := entry.Val(dwarf.AttrName).(string)
		name = cmp.Or(name, plain)
		origin, _ := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		declaration, _ := entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		if origin == 0 && declaration == 0 {
			break
		}
		entries := s.dwarf.Reader()
		entries.Seek(cmp.Or(origin, declaration))
		if entry, _ = entries.Next(); entry == nil {
			break
		}
	}
	return name
}
