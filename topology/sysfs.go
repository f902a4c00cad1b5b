package topology

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// directory is a path in sysfs or procfs. Kernels and captures differ in which
// files they have, so one that is missing or malformed reads as empty.
type directory string

func (d directory) sub(name string) directory { return d + "/" + directory(name) }

// text makes three system calls, far fewer than os.ReadFile, and a large host
// has hundreds of files to read.
func (d directory) text(name string) string {
	fd, err := unix.Open(string(d.sub(name)), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var page [8192]byte
	n, _ := unix.Read(fd, page[:])
	return strings.Trim(string(page[:max(n, 0)]), "\x00 \n")
}

// table reads lines of a key and a value.
func (d directory) table(name, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(d.text(name)) {
		key, value, _ := strings.Cut(line, separator)
		values[key] = strings.TrimSpace(value)
	}
	return values
}

func (d directory) mask(name string) Set {
	set, _ := ParseMask(d.text(name))
	return set
}

func (d directory) list(name string) Set {
	set, _ := ParseList(d.text(name))
	return set
}

func (d directory) names() []string {
	entries, _ := os.ReadDir(string(d))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// numbered returns each N for which the directory has an entry prefixN, rising.
func (d directory) numbered(prefix string) []int {
	var numbers []int
	for _, name := range d.names() {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			if n, err := strconv.ParseUint(rest, 10, 16); err == nil {
				numbers = append(numbers, int(n))
			}
		}
	}
	slices.Sort(numbers)
	return numbers
}
