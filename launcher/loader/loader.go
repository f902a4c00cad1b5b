// Package loader tells what the kernel and the dynamic loader would make of a program, without
// running it.
package loader

import (
	"bufio"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"gompiexec/launcher/process"
)

// Program is the start of a program's file.
type Program struct {
	// Interpreter is a script's, with its argument, or else the dynamic loader, if there is one.
	Interpreter []string
	IsELF       bool
	Machine     elf.Machine
	NeedsMPI    bool
}

// Read looks at a regular file.
func Read(path string) (p Program, err error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return p, errors.Join(err, errors.New("it is not a file"))
	}
	file, err := os.Open(path)
	if err != nil {
		return p, err
	}
	defer file.Close()
	head, _ := bufio.NewReaderSize(file, 256).ReadSlice('\n')
	if line, isScript := bytes.CutPrefix(head, []byte("#!")); isScript {
		// The kernel takes a carriage return for part of the name.
		p.Interpreter = strings.FieldsFunc(string(line), func(r rune) bool { return r == ' ' || r == '\t' || r == '\n' })
		return p, nil
	}
	if !bytes.HasPrefix(head, []byte(elf.ELFMAG)) {
		return p, nil
	}
	parsed, err := elf.NewFile(file)
	if err != nil {
		return p, errors.New("it is damaged or cut short")
	}
	p.IsELF, p.Machine = true, parsed.Machine
	for _, segment := range parsed.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096))
			p.Interpreter = []string{strings.TrimRight(string(name), "\x00")}
		}
	}
	needed, _ := parsed.ImportedLibraries()
	p.NeedsMPI = slices.ContainsFunc(needed, func(name string) bool { return strings.HasPrefix(name, "libmpi") })
	return p, nil
}

// IsNative reports whether it is for this host's processor.
func (p Program) IsNative() bool {
	return !p.IsELF || slices.Contains(map[string][]elf.Machine{"amd64": {elf.EM_X86_64, elf.EM_386}, "arm64": {elf.EM_AARCH64}}[runtime.GOARCH], p.Machine)
}

// Libraries is what the loader finds for a program.
type Libraries struct {
	Found   map[string]string // paths, by the names that are asked for
	Missing []string
	Errors  []string // such as a version that a library lacks
}

// List asks the program's own loader, as ldd does, in a directory and an environment. It finds
// nothing for a script or a static program.
func List(path, dir string, env []string) Libraries {
	l := Libraries{Found: map[string]string{}}
	p, _ := Read(path)
	if !p.IsELF || p.Interpreter == nil || !strings.HasPrefix(filepath.Base(p.Interpreter[0]), "ld") {
		return l
	}
	args := []string{p.Interpreter[0], "--list", path}
	if strings.HasPrefix(filepath.Base(args[0]), "ld-linux") { // glibc's goes on past a missing library only so
		args, env = []string{args[0], path}, append(slices.Clone(env), "LD_TRACE_LOADED_OBJECTS=1")
	}
	output := process.Capture(process.Spec{Path: args[0], Args: args, Dir: dir, Env: env}, true)
	for line := range strings.Lines(string(output)) {
		name, place, isListed := strings.Cut(strings.TrimSpace(line), " => ")
		musls, isMusls := strings.CutPrefix(line, "Error loading shared library ")
		switch {
		case place == "not found":
			l.Missing = append(l.Missing, name)
		case isListed:
			l.Found[name] = place[:max(0, strings.LastIndex(place, " ("))]
		case isMusls:
			name, _, _ = strings.Cut(musls, ":")
			l.Missing = append(l.Missing, name)
		case strings.Contains(line, "' not found") || strings.Contains(line, "error while loading"):
			cause, _, _ := strings.Cut(strings.TrimPrefix(name, path+": "), " (required by")
			l.Errors = append(l.Errors, cause)
		}
	}
	slices.Sort(l.Missing)
	l.Missing = slices.Compact(l.Missing)
	return l
}

// Failure continues a program's name, or is empty if the program can be loaded.
func (l Libraries) Failure() string {
	switch {
	case l.Missing != nil:
		return fmt.Sprintf("needs %s, which the loader does not find\nhint: install it there, add its directory to LD_LIBRARY_PATH, or send it with --preload-binary",
			strings.Join(l.Missing, " and "))
	case l.Errors != nil:
		return "cannot be loaded: " + l.Errors[0] + "\nhint: build it against the oldest libraries that the hosts have"
	}
	return ""
}

// MPI returns the path of the MPI library's core, or "".
func (l Libraries) MPI() (path string) {
	for name, found := range l.Found {
		if stem, _, _ := strings.Cut(name, ".so"); stem == "libmpi" || stem == "libmpich" || strings.HasPrefix(stem, "libmpi_gnu") || stem == "libmpi_cray" {
			path = max(path, found)
		}
	}
	return path
}
