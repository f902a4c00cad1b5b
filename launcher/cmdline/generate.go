package cmdline

import (
	"fmt"
	"strings"

	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
)

func generate(p *parser, what string) error {
	generators := map[string]func([]option) string{"man": manualPage, "bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion, "markdown": markdownTables}
	what, err := oneOf(what, "man", "bash", "zsh", "fish", "markdown")
	if err != nil {
		return err
	}
	return p.print(generators[what](p.everything()))
}

func markdownTables(table []option) string {
	var text strings.Builder
	for _, o := range table {
		if o.heading != "" {
			fmt.Fprintf(&text, "\n## %s\n\n| Option | Meaning | Default from |\n|---|---|---|\n", o.heading)
		}
		var defaults []string
		for _, name := range o.variables() {
			defaults = append(defaults, "`"+name+"`")
		}
		escape := strings.NewReplacer("|", `\|`).Replace
		fmt.Fprintf(&text, "| `%s` | %s | %s |\n", escape(o.usage(strings.Fields(o.names))), escape(o.help+o.refusal), strings.Join(defaults, ", "))
	}
	return text.String()
}

func manualPage(table []option) string {
	roff := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`).Replace
	var text strings.Builder
	fmt.Fprintf(&text, `.TH GOMPIEXEC 1 "" "gompiexec %s"
.SH NAME
gompiexec \- %s
.SH SYNOPSIS
.B gompiexec
%s
.SH DESCRIPTION
.B gompiexec
assigns ranks to hosts, places them on CPUs, starts them over SSH or through a batch system, and serves them PMI\-1, PMI\-2 and PMIx.
Hosts come from the options, else a batch allocation, else a file named
.I machines
in the working directory, else the job runs on this host.
Options take one dash or two, and their value after a blank or =.
.SH OPTIONS
`, wire.Version, summary, synopsis)
	for _, o := range table {
		if o.heading != "" {
			fmt.Fprintf(&text, ".SS %s\n", roff(o.heading))
		}
		fmt.Fprintf(&text, ".TP\n\\fB%s\\fR\n\\&%s\n", roff(o.usage(strings.Fields(o.names))), roff(o.description()))
	}
	fmt.Fprintf(&text, `.SH ENVIRONMENT
The variables in brackets above stand for their options, which win over them.
MCA KEY is OMPI_MCA_KEY or PRTE_MCA_KEY, or that key in \-\-mca or a file of parameters.
Without options for CPUs, %s are read as Intel MPI reads them.
Those of Open MPI and Intel MPI also count in \-genv, \-env and \-x.
Each rank gets PMI_RANK, PMI_SIZE, MPI_LOCALRANKID and MPI_LOCALNRANKS, and Open MPI's names for them.
.SH FILES
.TP
.I ./machines
The hosts, outside a batch allocation and if no option names any.
.TP
.IR ~/.ssh/config ", " ~/.ssh/known_hosts
How to reach hosts, as for ssh.
.TP
.IR ~/.openmpi/mca\-params.conf ", " ~/.prte/mca\-params.conf
Parameters, as are the files of the Open MPI whose ompi_info is on PATH.
.TP
.I ~/.cache/gompiexec
The builds that a host has been sent, and the logins that were refused.
`, strings.ReplaceAll(rankmap.IntelVariables, " ", ", "))
	text.WriteString(`.SH EXIT STATUS
That of the first failure: the rank's code, the code given to MPI_Abort, or 128 plus a signal's number;
126 or 127 if a program cannot start; 124 for a timeout; 2 for an error of usage; 255 if a host fails.
.SH EXAMPLES
.nf
gompiexec \-n 64 \-machinefile hosts ./app
gompiexec \-n 1 ./master : \-n 15 ./worker
gompiexec \-n 8 \-\-map\-by numa:PE=4 \-\-dry\-run ./app
.fi
.SH SEE ALSO
.BR ssh (1),
.BR ssh_config (5),
.BR srun (1),
and the manual in share/doc/gompiexec beside this page's directory.
`)
	return text.String()
}

// eachSpelling leaves out the options that we refuse.
func eachSpelling(table []option, use func(o *option, name string)) {
	for i := range table {
		for name := range strings.FieldsSeq(table[i].names) {
			if table[i].refusal == "" {
				use(&table[i], name)
			}
		}
	}
}

func bashCompletion(table []option) string {
	var names []string
	eachSpelling(table, func(_ *option, name string) { names = append(names, name) })
	return fmt.Sprintf(`_gompiexec() {
	local word=${COMP_WORDS[COMP_CWORD]}
	COMPREPLY=()
	if [[ $word == -* ]]; then
		mapfile -t COMPREPLY < <(compgen -W '%s' -- "$word")
	fi
}
complete -o default -F _gompiexec gompiexec
`, strings.Join(names, " "))
}

func zshCompletion(table []option) string {
	escape := strings.NewReplacer("'", `'\''`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	text := "#compdef gompiexec\n_arguments -S \\\n"
	eachSpelling(table, func(o *option, name string) {
		text += fmt.Sprintf("\t'*%s[%s]", name, escape(o.help))
		if !o.isFlag() && !o.isOptional() {
			text += ":" + escape(o.value) + ":_files"
		}
		text += "' \\\n"
	})
	return text + "\t'*::program:_normal'\n"
}

func fishCompletion(table []option) string {
	var text strings.Builder
	eachSpelling(table, func(o *option, name string) {
		kind, needsValue := "-o", ""
		if strings.HasPrefix(name, "--") {
			kind = "-l"
		}
		if !o.isFlag() && !o.isOptional() {
			needsValue = " -r"
		}
		fmt.Fprintf(&text, "complete -c gompiexec %s %s%s -d '%s'\n", kind, strings.TrimLeft(name, "-"), needsValue, strings.ReplaceAll(o.help, "'", `\'`))
	})
	return text.String()
}
