package cmdline

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/xrash/smetrics"

	"github.com/urfave/cli/v2"
)

// Options are read by urfave/cli's flags, without its App, whose help templates would make the
// binary a fifth larger, and a small launch a tenth slower. The parse stops at each option,
// as some take a second word, which no flag can. A name is defined only once the parse has
// stopped at it, which spares each launch the hundreds that it does not use.

// found is a cli.Generic that stops the parse, and keeps the value.
type found struct {
	*option
	value *string
}

var errFound = errors.New("found")

func (f found) Set(value string) error {
	*f.value = value
	return errFound
}

func (found) String() string     { return "" }
func (f found) IsBoolFlag() bool { return f.isFlag() || f.isOptional() }

// readOptions applies the options at the start of args, and returns the rest.
func (p *parser) readOptions(args []string) (rest []string, err error) {
	return p.scanOptions(args, p.apply)
}

func (p *parser) scanOptions(args []string, visit func(o *option, name, value string) error) (rest []string, err error) {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.Usage = func() {}
	const missing = "\x00" // which no argument can hold
	var value string
	for {
		value = missing
		if set.Parse(args) == nil {
			return set.Args(), nil
		}
		typed, _, hasValue := strings.Cut(args[0], "=")
		name := strings.TrimPrefix(typed[1:], "-")
		o := p.find(name)
		switch count, isCount := strings.CutPrefix(name, "n"); {
		case o == nil && isCount && !hasValue && p.Mode != Stat && strings.Trim(count, "0123456789") == "":
			args = append([]string{"-n=" + count}, args[1:]...) // srun's -n2
			continue
		case o == nil:
			return nil, p.unknown(typed, name)
		case o.refusal != "":
			return nil, fmt.Errorf("%s is not supported\nhint: %s", typed, o.refusal)
		case o.isFlag() && hasValue:
			return nil, fmt.Errorf("%s takes no value", typed)
		case set.Lookup(name) == nil:
			_ = (&cli.GenericFlag{Name: name, Value: found{o, &value}}).Apply(set) // it reads no file or variable
			continue
		case value == missing:
			return nil, fmt.Errorf("%s needs %s", typed, o.value)
		case !hasValue && (o.isFlag() || o.isOptional()):
			value = ""
		}
		args = set.Args()
		if o.value == twoWords || o.value == pair && !strings.Contains(value, "=") {
			if len(args) == 0 {
				return nil, fmt.Errorf("%s needs a value for %s", typed, value)
			}
			value, args = value+"="+args[0], args[1:]
		}
		if o.value == subject && !hasValue && len(args) > 0 {
			value, args = args[0], nil
		}
		if o.value == singletonWords && len(args) >= 3 {
			value, args = value+" "+args[2], args[3:]
		}
		if err := visit(o, spelling(o, name), value); err != nil {
			return nil, err
		}
	}
}

func (p *parser) unknown(typed, name string) error {
	return fmt.Errorf("unknown option %s\nhint: %s--help-all lists the options", typed, p.guess(name))
}

// guess asks after an option that a slip of the finger could have made of the name, if there is one.
func (p *parser) guess(name string) (question string) {
	least := 1 + min(len(name)/4, 2) // one slip from four letters on, and two from eight
	eachSpelling(p.table, func(_ *option, known string) {
		a, b := strings.ToLower(name), strings.TrimLeft(known, "-")
		if distance := smetrics.WagnerFischer(a, b, 1, 1, 1); distance < least {
			least, question = distance, "did you mean "+known+"? "
		}
	})
	return question
}
