package cmdline

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gompiexec/usage"
)

// StatRequest is what --stat asks for.
type StatRequest struct {
	Jobs     []JobStep // nil for all
	AllSteps bool
	Ranks    bool
	Watch    bool
	Table    usage.Table
}

// JobStep names a job, and one of its steps unless Step is -1.
type JobStep struct{ Job, Step int }

// statOptions are sstat's, whose letters mean other things in a launch.
var statOptions = [...]option{
	{heading: "After --stat", names: "--stat", value: "[JOB[.STEP],...]", set: addJobs, help: "the jobs to show (default: all of yours)"},
	{names: "-j --jobs", value: "JOB[.STEP],...", set: addJobs, help: "the same"},
	{names: "-a --allsteps", set: func(p *parser, _ string) error { p.Stat.AllSteps = true; return nil }, help: "show spawned worlds too"},
	{names: "-o --format --fields", value: "FIELD[%WIDTH],...", set: func(p *parser, list string) error { return p.Stat.Table.AddColumns(list) },
		help: "choose the columns"},
	{names: "-e --helpformat", set: func(p *parser, _ string) error { return p.print(usage.FieldNames()) }, help: "list the fields"},
	{names: "-n --noheader", set: func(p *parser, _ string) error { p.Stat.Table.NoHeader = true; return nil }, help: "leave out the header"},
	{names: "-p --parsable", set: func(p *parser, _ string) error { p.Stat.Table.Parsable, p.Stat.Table.Trailing = true, true; return nil },
		help: "end each column with |"},
	{names: "-P --parsable2", set: func(p *parser, _ string) error {
		p.Stat.Table.Parsable, p.Stat.Table.Trailing = true, false
		return nil
	},
		help: "put | between columns"},
	{names: "--noconvert", set: func(p *parser, _ string) error { p.Stat.Table.NoConvert = true; return nil }, help: "show plain bytes"},
	{names: "-i --pidformat", set: func(p *parser, _ string) error { p.Stat.Table.ByHost = true; return nil }, help: "show each host's pids"},
	{names: "--ranks", set: func(p *parser, _ string) error { p.Stat.Ranks = true; return nil }, help: "show a row for each rank"},
	{names: "--watch", set: func(p *parser, _ string) error { p.Stat.Watch = true; return nil }, help: "keep those rows live in the terminal"},
	{names: "--json", set: func(p *parser, _ string) error { p.JSON = true; return nil }, help: "print JSON"},
	{names: "--help -h", set: func(p *parser, _ string) error {
		return p.print("Usage: gompiexec --stat [OPTIONS]\n" + fullHelp(p.table))
	},
		help: "show these options"},
}

func statComesFirst(*parser, string) error {
	return errors.New("it does not go with the options of a launch\nhint: see --stat --help")
}

func addJobs(p *parser, list string) error {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		job, step, hasStep := strings.Cut(item, ".")
		number, err := strconv.ParseUint(job, 10, 31)
		wanted := JobStep{int(number), -1}
		if err == nil && hasStep {
			number, err = strconv.ParseUint(step, 10, 31)
			wanted.Step = int(number)
		}
		if err != nil {
			return fmt.Errorf("%q is not JOB or JOB.STEP", item)
		}
		p.Stat.Jobs = append(p.Stat.Jobs, wanted)
	}
	return nil
}

// asksForStat reports whether --stat comes before any word that could be a program.
func asksForStat(args []string) bool {
	at := slices.IndexFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return name == "--stat" || name == "-stat"
	})
	if at < 0 {
		return false
	}
	p := &parser{table: statOptions[:]}
	rest, err := p.scanOptions(unbundle(args[:at]), func(*option, string, string) error { return nil })
	return err == nil && len(rest) == 0 && !slices.Contains(args[:at], "--")
}

// unbundle splits sstat's short options, as in -nP and -ojobid.
func unbundle(args []string) (split []string) {
	p := &parser{table: statOptions[:]}
	for _, arg := range args {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		for len(arg) > 2 && arg[0] == '-' && p.find(name) == nil && p.find(arg[1:2]) != nil {
			split = append(split, arg[:2])
			if !p.find(arg[1:2]).isFlag() {
				arg = arg[2:]
				break
			}
			arg = "-" + arg[2:]
		}
		split = append(split, arg)
	}
	return split
}

func parseStat(args []string) (*Request, error) {
	p := &parser{table: statOptions[:], given: map[*option]bool{}, Request: Request{Mode: Stat}}
	for args = unbundle(args); len(args) > 0; {
		rest, err := p.readOptions(args)
		args = rest
		if err == nil && len(rest) > 0 {
			args, err = rest[1:], addJobs(p, rest[0])
		}
		if err != nil {
			return nil, err
		}
	}
	return &p.Request, nil
}
