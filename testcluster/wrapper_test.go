package testcluster_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// wrapper is the script that each rank of a soak's launch is.
type wrapper struct {
	filter, child, trap, run string
}

// Each filter passes the output on, and keeps a copy in log.RANK or log.RANK.gz.
var filters = []string{
	"",
	`exec > >(tee log.$PMI_RANK)`,
	`exec > >(tee >(gzip >log.$PMI_RANK.gz))`,
	`exec > >(tee >(sort -k2n | gzip >log.$PMI_RANK.gz) | cat)`,
	`mkfifo pipe.$PMI_RANK; tee log.$PMI_RANK <pipe.$PMI_RANK & exec >pipe.$PMI_RANK`,
}

const worker = `(until test -e go; do sleep 0.05; done; "$0" burn 20 touch worked) &`

var children = []string{
	"",
	"",
	`sleep 1000 &`,
	`(env -i setsid sleep 1000 >/dev/null 2>&1 &)`,
	`while :; do date >>monitor.$PMI_RANK; sleep 0.5; done &`,
	`tail -f /dev/null | grep nothing &`,
	worker,
}

const saves = `trap 'sleep 0.2; echo >saved.$PMI_RANK; exit' TERM`

// Each of these leaves with the program's status.
var runs = []string{`exec "$0" "$@"`, `"$0" "$@"; exit`, `timeout 100 "$0" "$@"; exit`, `setsid --wait "$0" "$@" & wait $!`}

func newWrapper(random *rand.Rand) wrapper {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	w := wrapper{filter: pick(filters...), child: pick(children...), run: pick(runs...)}
	if w.run != runs[0] {
		w.trap = pick("", saves)
	}
	return w
}

func (w wrapper) script() string {
	return strings.Join([]string{`hostname >host.$PMI_RANK; echo $PPID >agent.$PMI_RANK`, w.filter, w.child, w.trap, w.run}, "\n")
}

// checkFiles is for a launch that has lost no agent.
func (l *launch) checkFiles() error {
	for rank := range l.ranks {
		path := func(format string) string { return filepath.Join(l.command.Dir, fmt.Sprintf(format, rank)) }
		var log []byte
		var err error
		switch {
		case strings.Contains(l.wrapper.filter, "gzip"):
			log, err = readCompressed(path("log.%d.gz"))
		case l.wrapper.filter != "":
			log, err = os.ReadFile(path("log.%d"))
		}
		if err == nil && l.wrapper.filter != "" && !bytes.Equal(log, outputOf(rank, l.lines)) {
			err = fmt.Errorf("its log has %d of %d bytes, or wrong ones", len(log), l.lines*lineWidth)
		}
		if err == nil && l.wrapper.trap != "" && l.fault == "terminate" {
			_, err = os.Stat(path("saved.%d"))
		}
		if err == nil && l.wrapper.child == worker && l.command.ProcessState.Success() {
			_, err = os.Stat(path("worked.%d"))
		}
		if err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
	}
	return nil
}

func readCompressed(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(text)
}

func lineOf(rank, number int) []byte {
	head := fmt.Sprintf("%d %d ", rank, number)
	return []byte(head + strings.Repeat(string(rune('a'+rank)), lineWidth-len(head)-1) + "\n")
}

func outputOf(rank, lines int) (text []byte) {
	for number := range lines {
		text = append(text, lineOf(rank, number)...)
	}
	return text
}

// checkLines wants so many lines of each rank, each whole and in its turn. With -1, any
// number will do, and a rank's last may be cut short, with the next line joined to it.
func checkLines(output []byte, ranks, lines int) error {
	const ended = -1
	next := make([]int, ranks)
	var check func(rest []byte) bool
	furthest := output
	check = func(rest []byte) bool {
		for {
			number, _, _ := bytes.Cut(rest[:min(len(rest), 4)], []byte(" "))
			rank, err := strconv.Atoi(string(number))
			if err != nil || rank < 0 || rank >= ranks || next[rank] == ended || !bytes.HasPrefix(rest, lineOf(rank, next[rank])) {
				break
			}
			rest, next[rank] = rest[lineWidth:], next[rank]+1
		}
		if len(rest) < len(furthest) {
			furthest = rest
		}
		if len(rest) == 0 || lines >= 0 {
			return len(rest) == 0
		}
		// A few digits could be the start of any rank's line, so each way to cut is tried.
		before := slices.Clone(next)
		for rank, number := range before {
			for n := min(lineWidth-1, len(rest)); n > 0 && number != ended; n-- {
				if !bytes.HasPrefix(lineOf(rank, number), rest[:n]) {
					continue
				}
				copy(next, before)
				if next[rank] = ended; check(rest[n:]) {
					return true
				}
			}
		}
		return false
	}
	if !check(output) {
		return fmt.Errorf("a bad line at byte %d: %.200q", len(output)-len(furthest), furthest)
	}
	for rank, got := range next {
		if lines >= 0 && got != lines {
			return fmt.Errorf("%d of %d lines of rank %d arrived", got, lines, rank)
		}
	}
	return nil
}

func TestOnlyARanksLastLineMayBeCut(t *testing.T) {
	for name, c := range map[string]struct {
		parts [][]byte
		good  bool
	}{
		"whole":             {[][]byte{lineOf(0, 0), lineOf(1, 0), lineOf(0, 1)}, true},
		"two cut last ones": {[][]byte{lineOf(0, 0), lineOf(0, 1)[:9], lineOf(11, 0), lineOf(1, 0)[:1], lineOf(11, 1)}, true},
		"cut, and more":     {[][]byte{lineOf(0, 0)[:9], lineOf(1, 0), lineOf(0, 1)}, false},
		"skipped":           {[][]byte{lineOf(0, 0), lineOf(0, 2)}, false},
		"repeated":          {[][]byte{lineOf(0, 0), lineOf(0, 0)}, false},
		"bad after a cut":   {[][]byte{lineOf(0, 0)[:9], lineOf(1, 0), []byte("noise\n"), lineOf(1, 1)}, false},
	} {
		if err := checkLines(slices.Concat(c.parts...), 12, -1); (err == nil) != c.good {
			t.Errorf("%s: %v", name, err)
		}
	}
	if checkLines(outputOf(0, 2)[:100], 1, 2) == nil || checkLines(outputOf(0, 1), 1, 2) == nil {
		t.Error("output that had to be whole was not")
	}
}
