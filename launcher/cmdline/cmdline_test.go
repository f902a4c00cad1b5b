package cmdline

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestNoSpellingIsInATableTwice(t *testing.T) {
	for _, table := range [][]option{launchOptions[:], statOptions[:]} {
		p := &parser{table: table}
		for i := range table {
			for name := range strings.FieldsSeq(table[i].names) {
				if p.find(strings.TrimLeft(name, "-")) != &table[i] {
					t.Errorf("%s is hidden by an earlier row", name)
				}
			}
		}
	}
}

func TestEachOptionThatActsHasAnExample(t *testing.T) {
	for _, o := range launchOptions {
		if o.names != "" && o.set != nil && examplesOf([]option{o}) == nil {
			t.Errorf("%s has no example", o.names)
		}
	}
}

func TestExamplesAreRight(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"hosts": "a:8", "commands": "-n 2 app", "roles": "* app", "settings": "A=1", "tuning": "btl = self", "rankfile": "rank 0=a slot=0",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.Lines(examples) {
		if _, err := Parse(strings.Fields(line)); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestDocsHaveTheTable(t *testing.T) {
	request, err := Parse([]string{"--generate", "markdown"})
	if docs, _ := os.ReadFile("../../docs/options.md"); err != nil || !strings.HasSuffix(string(docs), request.Text) {
		t.Errorf("docs/options.md is out of date; run make docs (%v)", err)
	}
}

// Whatever follows the program reaches it unchanged.
func FuzzParse(f *testing.F) {
	f.Add("-n 2 -env A 1 -genv=B=2 --mca k v -soft 8:2:-2 -n4", "--stat")
	f.Add("--stat -nP -ojobid 12.0", "")
	f.Fuzz(func(t *testing.T, options, argument string) {
		if !strings.Contains(options, "/") { // no file outside this directory
			_, _ = Parse(strings.Fields(options))
		}
		args := []string{"app", "-n", argument}
		if request, err := Parse(args); argument != ":" && (err != nil || !slices.Equal(request.Commands[0].Args, args)) {
			t.Fatalf("%q gives %+v, %v", argument, request, err)
		}
	})
}

func FuzzMultiProg(f *testing.F) {
	f.Add("0,2-3 a 'b c' \\\n %t # d\n* e")
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := parseMultiProg("f", strings.NewReader(text)); err == nil && slices.ContainsFunc(m.commands, func(c []string) bool { return len(c) == 0 }) {
			t.Fatalf("%q gives an empty command", text)
		}
	})
}
