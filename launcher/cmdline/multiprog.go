package cmdline

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/shlex"

	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// MultiProg is an srun --multi-prog file, which gives each rank a command.
type MultiProg struct {
	name     string
	commands [][]string
	ranks    [][]int // by command, as they were written
	byRank   map[int]int
	rest     int // the command for *, or -1
	highest  int
}

func setMultiProg(p *parser, path string) error {
	return readFile(path, func(file *os.File) (err error) {
		p.MultiProg, err = parseMultiProg(path, file)
		return err
	})
}

func parseMultiProg(name string, r io.Reader) (*MultiProg, error) {
	m := &MultiProg{name: name, byRank: map[int]int{}, rest: -1}
	err := eachLineOfWords(name, r, splitWords, m.add)
	if err == nil && len(m.commands) == 0 {
		err = fmt.Errorf("%s names no program", name)
	}
	return m, err
}

// splitWords takes only a # that stands alone for the start of a comment. Slurm has none
// after a command, so one such as #1 is an argument.
func splitWords(line string) ([]string, error) {
	const hidden = "\x00" // which no argument can hold
	words, err := shlex.Split(strings.NewReplacer("# ", "# ", "#\t", "# ", "#", hidden).Replace(line + " "))
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], hidden, "#")
	}
	return words, err
}

func (m *MultiProg) add(words []string) error {
	if len(words) < 2 {
		return errors.New("a line is RANKS PROGRAM [ARGS]")
	}
	command := len(m.commands)
	m.commands = append(m.commands, words[1:])
	m.ranks = append(m.ranks, nil)
	if words[0] == "*" {
		if m.rest >= 0 {
			return errors.New("* is given twice")
		}
		m.rest = command
		return nil
	}
	ranks, err := topology.ParseNumbers(words[0], rankmap.MaxRanks)
	m.ranks[command] = ranks
	for _, rank := range ranks {
		if _, twice := m.byRank[rank]; twice {
			return fmt.Errorf("rank %d is given twice", rank)
		}
		m.byRank[rank], m.highest = command, max(m.highest, rank)
	}
	return err
}

// Ranks is the least number of ranks that the file needs.
func (m *MultiProg) Ranks() int { return m.highest + 1 }

// Apply divides a layout of one command among the file's commands, which are
// otherwise like model. Those that get no rank are left out.
func (m *MultiProg) Apply(layout rankmap.Layout, model wire.Command) (rankmap.Layout, []wire.Command, error) {
	if size := layout.Size(); m.highest >= size {
		return nil, nil, fmt.Errorf("%s names rank %d, but the job has ranks 0 to %d", m.name, m.highest, size-1)
	}
	var divided rankmap.Layout
	for rank := range layout.Ranks() {
		command, named := m.byRank[rank.Rank]
		if !named {
			command = m.rest
			if command < 0 {
				return nil, nil, fmt.Errorf("%s has no command for rank %d\nhint: a line that starts with * takes the rest", m.name, rank.Rank)
			}
		}
		divided = divided.Append(rankmap.Run{Host: rank.Host, App: command, Count: 1})
	}
	var commands []wire.Command
	numbers := divided.AppSizes()
	for i, size := range slices.Clone(numbers) {
		numbers[i] = len(commands)
		if size > 0 {
			model.Args, model.PerRank, model.Listed = m.commands[i], true, m.ranks[i]
			commands = append(commands, model)
		}
	}
	for i := range divided {
		divided[i].App = numbers[divided[i].App]
	}
	return divided, commands, nil
}
