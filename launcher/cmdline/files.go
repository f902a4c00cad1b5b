package cmdline

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/shlex"

	"gompiexec/machines"
)

// maxFileDepth stops files of options that name each other.
const maxFileDepth = 8

func readFile(path string, read func(*os.File) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return fromFile(read(file))
}

func readWords(path string, use func(words []string) error) error {
	return readFile(path, func(file *os.File) error { return eachLineOfWords(path, file, shlex.Split, use) })
}

// eachLineOfWords quotes as a shell does, but expands nothing. A final backslash
// continues a line.
func eachLineOfWords(name string, r io.Reader, split func(string) ([]string, error), use func(words []string) error) error {
	return eachNumberedLine(name, r, split, func(_ int, words []string) error { return use(words) })
}

// eachNumberedLine also gives the number of the line where the words begin.
func eachNumberedLine(name string, r io.Reader, split func(string) ([]string, error), use func(line int, words []string) error) error {
	var text strings.Builder
	var first int
	flush := func() error {
		words, err := split(text.String())
		text.Reset()
		if err != nil {
			return errors.New("a quote is not closed")
		}
		if len(words) == 0 {
			return nil
		}
		return use(first, words)
	}
	err := machines.EachNumberedLine(name, r, func(number int, line string) error {
		if text.Len() == 0 {
			first = number
		}
		if strings.HasPrefix(line, "#") {
			return nil
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			text.WriteString(line[:len(line)-1] + " ")
			return nil
		}
		text.WriteString(line)
		return flush()
	})
	if err == nil {
		if err = flush(); err != nil {
			return fmt.Errorf("%s: last line: %w", name, err)
		}
	}
	return err
}

// readOnlyOptions reads a line of a file that may not name a program.
func (p *parser) readOnlyOptions(words []string) error {
	p.fileDepth++
	if p.fileDepth > maxFileDepth {
		return errors.New("files of options name each other")
	}
	rest, err := p.readOptions(words)
	p.fileDepth--
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%q is not an option", rest[0])
	}
	return err
}

func (p *parser) readDefaultsFile() error {
	if path := os.Getenv("HYDRA_CONFIG_FILE"); path != "" {
		return readWords(path, p.readOnlyOptions)
	}
	return nil
}

func setConfigFile(p *parser, path string) error {
	if p.configFile != "" {
		return errors.New("there can be only one file of commands")
	}
	p.configFile = path
	return nil
}

// readCommandFiles comes after the command line, whose options for "this
// command" then hold for each command of the file.
func (p *parser) readCommandFiles() error {
	if p.configFile == "" && p.MultiProg == nil {
		return nil
	}
	if len(p.Commands) > 0 || p.configFile != "" && p.MultiProg != nil {
		return errors.New("commands come from the command line, -configfile or --multi-prog, but from only one")
	}
	if p.MultiProg != nil {
		p.addCommand(nil)
		return nil
	}
	shared := p.command
	shared.Unset, shared.placings, shared.Machines = slices.Clip(shared.Unset), slices.Clip(shared.placings), nil
	shared.Env, shared.Inherit, shared.Hosts = slices.Clip(shared.Env), slices.Clip(shared.Inherit), nil
	hosts := p.command.Hosts
	p.command = shared
	err := readWords(p.configFile, func(words []string) error {
		before := len(p.Commands)
		err := p.readCommands(words)
		if len(p.Commands) > before { // else the line's options go on to the next
			p.command = shared
		}
		return err
	})
	p.command = (Command{})
	if err == nil && len(p.Commands) == 0 {
		return fmt.Errorf("%s names no program", p.configFile)
	}
	for i := range p.Commands {
		if p.Commands[i].Hosts == nil {
			p.Commands[i].Hosts = hosts
		}
	}
	return err
}
