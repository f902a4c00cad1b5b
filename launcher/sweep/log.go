package sweep

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const logVersion = 1

// Record is a line of the log.
type Record struct {
	Version int      `json:"version"`
	Line    int      `json:"line"`
	Command []string `json:"command"`
	// Repeat counts the earlier lines with the same command.
	Repeat       int       `json:"repeat"`
	Hosts        []string  `json:"hosts"`
	Status       int       `json:"status"`
	Started      time.Time `json:"started"`
	Seconds      float64   `json:"wall_seconds"`
	CPUSeconds   float64   `json:"cpu_seconds"`
	PeakRSSBytes float64   `json:"peak_rss_bytes"`
}

// Log knows which jobs have succeeded. They go by their commands, as lines may have moved.
type Log struct {
	file      *os.File
	seed      maphash.Seed
	succeeded map[[2]uint64]bool // by command and repeat
}

// OpenLog keeps other sweeps from it, until we exit.
func OpenLog(path string) (*Log, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	if errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return nil, errors.New(path + " is the log of a sweep that still runs")
	}
	l := &Log{file: file, seed: maphash.MakeSeed(), succeeded: map[[2]uint64]bool{}}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return l, err
	}
	for in, number := bufio.NewReader(file), 1; ; number++ {
		line, readErr := in.ReadString('\n')
		var r Record
		switch err := json.Unmarshal([]byte(line), &r); {
		case readErr != nil && !errors.Is(readErr, io.EOF):
			return nil, readErr
		case err == nil && r.Version == logVersion:
			l.succeeded[[2]uint64{l.hash(r.Command), uint64(r.Repeat)}] = r.Status == 0
		case strings.TrimSpace(line) == "", err != nil && isCutShort(line): // as by a full disk
		default:
			return nil, fmt.Errorf("%s:%d: this is not a line of a sweep's log of version %d", path, number, logVersion)
		}
		if readErr != nil && line != "" {
			_, err = file.WriteString("\n")
		}
		if readErr != nil {
			return l, err
		}
	}
}

func isCutShort(line string) bool {
	const start = `{"version":`
	return strings.HasPrefix(line, start) || strings.HasPrefix(start, strings.TrimSpace(line))
}

// hash sees a command as it comes back from JSON.
func (l *Log) hash(command []string) uint64 {
	return maphash.String(l.seed, string([]rune(strings.Join(command, "\x00"))))
}

// Reading returns a function that takes each job of the file in turn. There may be no log.
func (l *Log) Reading() (meet func(command []string) (repeat int, hasSucceeded bool)) {
	seen := map[uint64]int{}
	return func(command []string) (int, bool) {
		if l == nil {
			return 0, false
		}
		key := l.hash(command)
		repeat := seen[key]
		seen[key]++
		return repeat, l.succeeded[[2]uint64{key, uint64(repeat)}]
	}
}

// Append writes a record in one piece.
func (l *Log) Append(r Record) error {
	r.Version = logVersion
	return json.NewEncoder(l.file).Encode(r)
}
