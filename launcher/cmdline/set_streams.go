package cmdline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"gompiexec/launcher/streams"
	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

const timestamp = "%T "

func (p *parser) label(pattern string) error {
	if strings.HasPrefix(string(p.Output.Label), timestamp) {
		pattern = timestamp + pattern
	}
	p.Output.Label = streams.Pattern(pattern)
	return p.Output.Label.Check()
}

func timestampOutput(p *parser, _ string) error {
	p.Output.Label = streams.Pattern(timestamp + strings.TrimPrefix(string(p.Output.Label), timestamp))
	return nil
}

func (p *parser) setFile(stream wire.Stream, pattern string) error {
	p.Output.Files[stream] = streams.Pattern(pattern)
	if pattern == "" {
		return errors.New("the file's name is empty")
	}
	return p.Output.Files[stream].Check()
}

func setOutputFile(p *parser, pattern string) error { return p.setFile(wire.Stdout, pattern) }
func setErrorFile(p *parser, pattern string) error  { return p.setFile(wire.Stderr, pattern) }

func srunPattern(pattern string) string {
	return strings.NewReplacer("%%", "%%", "%t", "%r", "%N", "%h", "%n", "%p", "%s", "%g").Replace(pattern)
}

// setSrunOutputFile takes stderr too, unless that has a file of its own.
func setSrunOutputFile(p *parser, pattern string) error {
	if p.Output.Files[wire.Stderr] == "" {
		p.Output.Files[wire.Stderr] = streams.Pattern(srunPattern(pattern))
	}
	return setOutputFile(p, srunPattern(pattern))
}

func setOutputDirectory(p *parser, dir string) error { return p.copyOutput(dir, "/%j/rank.%r/%s") }

// copyOutput writes files whose names are the user's text and then our pattern.
func (p *parser) copyOutput(start, pattern string) error {
	start, quiet := strings.CutSuffix(start, ":nocopy")
	p.Output.Echo = !quiet
	if start == "" {
		return errors.New("the name is empty")
	}
	pattern = strings.ReplaceAll(start, "%", "%%") + pattern
	return errors.Join(setOutputFile(p, pattern), setErrorFile(p, pattern))
}

func setOutputAsOpenMPI(p *parser, list string) (err error) {
	for item := range strings.SplitSeq(list, ",") {
		switch name, value, _ := strings.Cut(item, "="); strings.ToLower(name) {
		case "tag":
			err = p.label("[%j,%r]<%s>: ")
		case "tag-detailed", "tag-fullname":
			err = p.label("[%j,%r][%h]<%s>: ")
		case "rank":
			err = p.label("[%r]<%s>: ")
		case "timestamp":
			err = timestampOutput(p, "")
		case "merge", "merge-stderr-to-stdout":
			p.Output.Merged = true
		case "dir", "directory":
			err = setOutputDirectory(p, value)
		case "file", "filename":
			err = p.copyOutput(value, ".%j.%r.%s")
		default:
			err = fmt.Errorf("%q is not one of tag, timestamp, merge, dir=DIR, file=NAME\nhint: for srun's --output, use -o", item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func setOutputFrom(p *parser, list string) error {
	ranks, err := topology.ParseNumbers(list, rankmap.MaxRanks)
	p.Output.From = append(p.Output.From, ranks...)
	slices.Sort(p.Output.From)
	return err
}

func setInput(p *parser, ranks string) error {
	switch strings.ToLower(ranks) {
	case "all":
		p.InputRank = wire.AllRanks
	case "none":
		p.InputRank = wire.NoRank
	default:
		if setCount(&p.InputRank, ranks, 0, rankmap.MaxRanks) != nil {
			return fmt.Errorf("%q is not all, none or a rank", ranks)
		}
	}
	return nil
}

func setInputAsIntel(p *parser, ranks string) error {
	if err := setInput(p, ranks); err != nil {
		return fmt.Errorf("%w\nhint: -s is Intel MPI's --stdin here, and not Open MPI's --preload-binary", err)
	}
	return nil
}

func setTerminalRank(p *parser, rank string) error {
	p.Output.RawTerminal = true
	return setCount(&p.InputRank, rank, 0, rankmap.MaxRanks)
}
