package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"gompiexec/apinfo"
	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
)

// option is a row of a table. Its fields are constants, so that a table costs a
// launch nothing to build.
type option struct {
	names string // separated by blanks, as people usually write them
	value string // what it takes, for the help; see arity
	help  string
	set   func(p *parser, value string) error

	heading string // starts a group of options
	places  bool   // it is for the policy of its own command
	common  bool   // shown by --help
	aliases int    // how many further names that shows, for tools that look for them
	env     string // variables that give its default
	mca     string // Open MPI parameters that act as it
	refusal string // why we do not do it
}

// pair is the value of an option that takes NAME=VALUE as one word or two, and
// twoWords that of one that always takes two.
const (
	pair     = "NAME[=]VALUE"
	twoWords = "KEY VALUE"
	// subject is optional, yet also taken after a blank.
	subject = "[OPTION|TOPIC]"
	// singletonWords are four, of which the two in the middle are always the same.
	singletonWords = "PORT INTERFACE KEY PID"
)

func (o *option) isFlag() bool     { return o.value == "" }
func (o *option) isOptional() bool { return strings.HasPrefix(o.value, "[") }

func (o *option) hasName(name string) bool {
	for known := range strings.SplitSeq(o.names, " ") {
		if strings.TrimLeft(known, "-") == name {
			return true
		}
	}
	return false
}

// parser is a Request in the making.
type parser struct {
	Request
	table   []option
	command Command // the one whose options are being read
	given   map[*option]bool

	separator  string
	configFile string
	fileDepth  int
	globalDir  string
	globalPath string
	inherit    wire.Command // -genvlist and its kin
	inherits   []bool       // by command: it has its own -envlist or the like
	ownInherit bool
	countedBy  string // which of -n and -c this command has
	distDevice string
	rankfile   []rankmap.RankfileLine
	mapFiles   map[string]bool // those of --map-by that have been read
	tuned      []string        // parameters from --tune
	variables  variables
	ompThreads string // for the policy that is being made

	readsNoFiles bool
	isJobOfSweep bool
}

// Parse reads the arguments that follow the program's name. Its errors are
// errors of usage.
func Parse(args []string) (*Request, error) {
	if asksForStat(args) {
		return parseStat(args)
	}
	p := &parser{table: launchOptions[:], given: map[*option]bool{}, separator: ":", Request: defaults()}
	if err := p.readDefaultsFile(); err != nil {
		return nil, err
	}
	if err := p.readCommands(args); err != nil {
		return nil, err
	}
	if p.Mode != PrintText {
		if err := p.finish(); err != nil {
			return nil, err
		}
	}
	return &p.Request, nil
}

func defaults() Request {
	return Request{
		Preload: Preload{CacheMiB: 4096},
		Apinfo:  apinfo.DefaultVersion, Grace: 30 * time.Second, Access: wire.Access{Timeout: time.Minute, FanOut: defaultFanOut},
	}
}

// defaultFanOut is explained in docs/performance.md.
const defaultFanOut = 64

// readCommands reads commands that the separator divides.
func (p *parser) readCommands(args []string) error {
	for first := true; ; first = false {
		rest, err := p.readOptions(args)
		if err != nil && !first && !errors.As(err, new(complete)) {
			return fmt.Errorf("%w\nhint: the %q after %s began a new command; to pass it to that program, choose another --separator",
				err, p.separator, p.Commands[len(p.Commands)-1].Args[0])
		}
		if err != nil || p.Mode == PrintText {
			return err
		}
		end := slices.Index(rest, p.separator)
		if end < 0 {
			end = len(rest)
		}
		switch {
		case end > 0:
			p.addCommand(rest[:end])
		case !first || len(rest) > 0:
			return fmt.Errorf("a program is missing beside %q\nhint: to pass %[1]q to a program, choose another --separator", p.separator)
		}
		if end == len(rest) {
			return nil
		}
		args = rest[end+1:]
	}
}

func (p *parser) addCommand(args []string) {
	p.command.Args = args
	p.Commands, p.inherits = append(p.Commands, p.command), append(p.inherits, p.ownInherit)
	p.command, p.countedBy, p.ownInherit = Command{}, "", false
}

func spelling(o *option, name string) string {
	for known := range strings.SplitSeq(o.names, " ") {
		if strings.TrimLeft(known, "-") == name {
			return known
		}
	}
	return name
}

func (p *parser) apply(o *option, name, value string) error {
	if err := p.noteForSweep(o, name, value); err != nil {
		return err
	}
	p.given[o] = true
	if o.places {
		return p.place(o, name, value)
	}
	return p.set(o, name, value)
}

func (p *parser) set(o *option, name, value string) error {
	if o.set == nil {
		return nil
	}
	if err := o.set(p, value); errors.As(err, new(complete)) {
		return err
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// complete is an error that needs no option's name in front, as it names a file.
type complete struct{ error }

func fromFile(err error) error {
	if err == nil {
		return nil
	}
	return complete{err}
}

func (p *parser) find(name string) *option {
	for i := range p.table {
		if p.table[i].hasName(name) {
			return &p.table[i]
		}
	}
	return nil
}

// finish applies defaults, and checks what no one option can.
func (p *parser) finish() error {
	if err := cmp.Or(p.checkSweep(), p.readCommandFiles()); err != nil {
		return err
	}
	switch {
	case len(p.Commands) > 0:
	case p.command.Args != nil:
		p.addCommand(p.command.Args)
	case p.Mode != Launch:
		p.addCommand([]string{""}) // a plan needs no program
	default:
		return errors.New("no program to run\nhint: gompiexec -n 4 ./app; see --help")
	}
	if p.JSON && p.Mode == Launch && !p.ShowPlan {
		return errors.New("--json goes with --check, --dry-run, --show-topology, --show-apinfo, --stat or --shares")
	}

	if p.Output.RawTerminal && (p.given[p.find("stdin")] || p.given[p.find("s")]) {
		return errors.New("--pty gives its rank our stdin, so it does not go with --stdin")
	}

	// What is left in p.command from here on comes from variables, and is a default for all.
	p.command = Command{}
	err := p.readVariables()
	if err == nil {
		p.given[p.find("f")] = p.Machines != nil
		err = p.applyVariables(p.variables, func(o *option) bool { return !o.places && !p.given[o] })
	}
	if err == nil {
		err = p.makePolicies()
	}
	if err != nil {
		return err
	}
	if p.FaultTolerant {
		p.KeepGoing, p.Env = true, append(p.Env, openMPIPrefix+"mpi_ft_enable=1", "MPIR_CVAR_ENABLE_FT=1")
	}
	p.Access.Launcher = cmp.Or(p.Access.Launcher, launcherOfProgram(p.Access.Program))
	if p.Pool == "" && (p.Mode == Shares || p.Mode == ImportUsage) {
		return errors.New("no pool is named\nhint: add --pool DIR, or set GOMPIEXEC_POOL")
	}
	return p.completeCommands()
}

func (p *parser) completeCommands() error {
	if p.Machines == nil && p.Commands[0].Hosts == nil {
		p.Commands[0].Hosts = p.command.Hosts
	}
	here, err := os.Getwd()
	for i := range p.Commands {
		c := &p.Commands[i]
		c.Ranks = cmp.Or(c.Ranks, p.command.Ranks)
		if c.Soft == nil {
			c.Soft = p.command.Soft
		}
		c.Path, c.Dir = cmp.Or(c.Path, p.globalPath), cmp.Or(c.Dir, p.globalDir)
		c.DirIsGiven = c.Dir != ""
		if !strings.HasPrefix(c.Dir, "/") {
			if err != nil {
				return fmt.Errorf("cannot tell the working directory: %w\nhint: cd to one that exists, or use -wdir", err)
			}
			c.Dir = strings.TrimSuffix(strings.TrimSuffix(here, "/")+"/"+c.Dir, "/")
			c.Dir = cmp.Or(c.Dir, "/")
		}
		if !p.inherits[i] {
			c.Selective, c.Inherit = p.inherit.Selective, p.inherit.Inherit
		}
	}
	return nil
}
