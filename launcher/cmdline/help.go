package cmdline

import (
	"fmt"
	"slices"
	"strings"

	"gompiexec/launcher/wire"
)

const (
	summary  = "start MPI programs on one host or many"
	synopsis = "[OPTIONS] PROGRAM [ARGS] [: [OPTIONS] PROGRAM [ARGS]]..."
)

// versionText names other launchers because Horovod and CMake projects look for them.
func versionText() string {
	return "gompiexec " + wire.Version + "\nTakes the options of MPICH's HYDRA and of Open MPI's mpirun (OpenRTE).\n"
}

func (p *parser) print(text string) error {
	p.Mode, p.Text = PrintText, text
	return nil
}

func (o *option) usage(names []string) string {
	text := strings.Join(names, ", ")
	switch {
	case o.isOptional():
		return text + "[=" + o.value[1:]
	case o.value == pair:
		return text + " NAME VALUE"
	case o.isFlag():
		return text
	}
	return text + " " + o.value
}

func (o *option) description() string {
	text := o.help + o.refusal
	if o.env != "" {
		text += " [$" + strings.ReplaceAll(o.env, " ", ", $") + "]"
	}
	return text
}

// help fits on one screen, unless it shows all.
func (p *parser) help(all bool) string {
	text := "Usage: gompiexec " + synopsis + "\n"
	for _, o := range p.table {
		if o.common && !all {
			text += fmt.Sprintf("  %-19s %s\n", o.usage([]string{o.firstName()}), o.help)
		}
	}
	if all {
		text += fullHelp(p.everything())
	}
	return text + "Options take one dash or two, and their value after a blank or =.\n"
}

// everything is the options of a launch, and then those of --stat.
func (p *parser) everything() []option { return slices.Concat(p.table, statOptions[:]) }

func fullHelp(table []option) string {
	var text strings.Builder
	for _, o := range table {
		if o.heading != "" {
			fmt.Fprintf(&text, "\n%s:\n", o.heading)
		}
		text.WriteString(wrap(o.usage(strings.Fields(o.names)), "  ") + wrap(o.description(), "        "))
	}
	return text.String() + "\n"
}

func wrap(text, indent string) string {
	const width = 80
	wrapped, line := "", indent
	for word := range strings.FieldsSeq(text) {
		if len(line)+len(word) > width && line != indent {
			wrapped, line = wrapped+strings.TrimRight(line, " ")+"\n", indent
		}
		line += word + " "
	}
	return wrapped + strings.TrimRight(line, " ") + "\n"
}
