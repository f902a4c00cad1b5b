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
