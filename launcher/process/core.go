package process

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Faults is the signals that dump core, but for the terminal's.
var Faults = []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGABRT, unix.SIGTRAP, unix.SIGSYS, unix.SIGXCPU, unix.SIGXFSZ}

// CorePattern says where the kernel puts cores; see core(5).
type CorePattern string

// ReadCorePattern returns this host's.
func ReadCorePattern() CorePattern {
	text, _ := os.ReadFile("/proc/sys/kernel/core_pattern")
	usesPID, _ := os.ReadFile("/proc/sys/kernel/core_uses_pid")
	pattern := strings.TrimSuffix(string(text), "\n")
	if strings.HasPrefix(string(usesPID), "1") && !strings.Contains(pattern, "%p") && !strings.HasPrefix(pattern, "|") {
		pattern += ".%p"
	}
	return CorePattern(pattern)
}

// Handler returns the name of the program that is given the cores, if one is.
func (p CorePattern) Handler() string {
	if command, piped := strings.CutPrefix(string(p), "|"); piped {
		program, _, _ := strings.Cut(strings.TrimSpace(command), " ")
		return filepath.Base(program)
	}
	return ""
}

// Find returns the newest core since some time that a process may have dumped in a directory,
// or "". The pid is 0 if it is not known.
func (p CorePattern) Find(dir string, pid int, since time.Time) (path string) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace
	glob := ""
	if !filepath.IsAbs(string(p)) {
		glob = literal(dir) + "/"
	}
	for rest := string(p); rest != ""; {
		before, after, _ := strings.Cut(rest, "%")
		glob, rest = glob+literal(before), after[min(1, len(after)):]
		switch {
		case after == "":
		case after[0] == '%':
			glob += "%"
		case after[0] == 'p' && pid != 0:
			glob += strconv.Itoa(pid)
		default:
			glob += "*"
		}
	}
	candidates, _ := filepath.Glob(glob)
	for _, candidate := range candidates {
		if info, err := os.Stat(candidate); err == nil && info.ModTime().After(since) && isCore(candidate) {
			path, since = candidate, info.ModTime()
		}
	}
	return path
}

func isCore(path string) bool {
	const typeOffset, core = 16, 4
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	var header [typeOffset + 1]byte
	_, _ = file.ReadAt(header[:], 0)
	return string(header[:4]) == "\x7fELF" && header[typeOffset] == core
}
