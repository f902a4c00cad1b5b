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
	case len(names) == 0:
		return "(no option)"
	case o.value == subject:
		return text + " " + o.value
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
	if variables := o.variables(); variables != nil {
		text += " [" + strings.Join(variables, ", ") + "]"
	}
	return text
}

// variables names those that stand for the option.
func (o *option) variables() (names []string) {
	add := func(prefix, list string) {
		for name := range strings.FieldsSeq(list) {
			if name, inverted := strings.CutPrefix(name, "!"); inverted {
				names = append(names, prefix+name+"=0")
			} else {
				names = append(names, prefix+name)
			}
		}
	}
	add("", o.env)
	add("MCA ", o.mca)
	return names
}

// help fits on one screen, unless it shows all.
func (p *parser) help(all bool) string {
	text := "Usage: gompiexec " + synopsis + "\n"
	for _, o := range p.table {
		if names := strings.Fields(o.names); o.common && !all {
			text += fmt.Sprintf("  %-21s %s\n", o.usage(names[:1+o.aliases]), o.help)
		}
	}
	if all {
		text += fullHelp(p.everything())
	}
	return text + "Options take one dash or two, and their value after a blank or =.\n"
}

// explain is --help. A topic is a heading, or its first word.
func (p *parser) explain(subject string) error {
	name := strings.TrimLeft(subject, "-")
	if name == "" || name == "all" {
		return p.print(p.help(name == "all"))
	}
	var rows []option
	var topics []string
	within := false
	for _, o := range p.table {
		if o.heading != "" {
			topic, _, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(o.heading, ",", "")), " ")
			within, topics = strings.EqualFold(subject, topic) || strings.EqualFold(subject, o.heading), append(topics, topic)
		}
		if within {
			rows = append(rows, o)
		}
	}
	if o := p.find(name); rows == nil && o != nil {
		rows = []option{*o}
	}
	if rows == nil {
		return fmt.Errorf("there is no option or topic %q\nhint: %sthe topics are %s", subject, p.guess(name), strings.Join(topics, ", "))
	}
	rows[0].heading = ""
	text := fullHelp(rows)
	if lines := examplesOf(rows); lines != nil {
		text += "For example:\n  gompiexec " + strings.Join(lines, "\n  gompiexec ") + "\n"
	}
	return p.print(text)
}

// examplesOf returns the first example of each option.
func examplesOf(rows []option) (lines []string) {
	all := strings.Split(examples, "\n")
	for _, o := range rows {
		i := slices.IndexFunc(all, func(line string) bool {
			return slices.ContainsFunc(strings.Fields(line), func(word string) bool {
				name, _, _ := strings.Cut(word, "=")
				return word[0] == '-' && o.hasName(strings.TrimLeft(name, "-"))
			})
		})
		if i >= 0 && !slices.Contains(lines, all[i]) {
			lines = append(lines, all[i])
		}
	}
	return lines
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
