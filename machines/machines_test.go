package machines

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func describe(list List) string {
	var words []string
	for _, h := range list {
		words = append(words, fmt.Sprintf("%s/%d/%s/%s", h.Name, h.Slots, h.Login, h.NetName))
	}
	return strings.Join(words, " ")
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"a":                              "a/1//",
		" a : 2 : me : a-ib # note":      "a/2/me/a-ib",
		"a:::a-ib\nb::me\nc:":            "a/1//a-ib b/1/me/ c/1//",
		"a:010":                          "a/10//",
		"[::1]:2::[fe80::1%eth0]":        "::1/2//fe80::1%eth0",
		"n[08-10]:8":                     "n08/8// n09/8// n10/8//",
		"r[1-2]n[1,3]":                   "r1n1/1// r1n3/1// r2n1/1// r2n3/1//",
		"n[1-2]:::n[1-2]-ib":             "n1/1//n1-ib n2/1//n2-ib",
		"me@a SLOTS = 2 max_slots=4":     "a/2/me/",
		"a:2 user=me ifhn=x":             "a/2/me/x",
		"\ufeffa:2\r\n\r\n\tb\t:\t3\r\n": "a/2// b/3//",
		"a\rb\r":                         "a/1// b/1//",
		"\xff\xfea\x00:\x002\x00\n\x00":  "a/2//",
		"a\u00a0:\u00a02":                "a/2//",
	} {
		if list, err := Parse("f", strings.NewReader(text)); err != nil || describe(list) != want {
			t.Errorf("%q gives %q, %v; want %q", text, describe(list), err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                "f names no host",
		"a:0":                      "every host in f has 0 slots",
		"a\n\nb:-1":                "f:3: nproc must be",
		"a 4":                      `f:1: "a 4" is not a host name`,
		":4":                       "f:1: the host name is missing",
		"a:1:b:c:d":                "f:1: too many fields",
		"fe80::1":                  "f:1: an IPv6 address needs brackets",
		"-oProxyCommand":           "is not a host name",
		"a;b":                      "is not a host name",
		"a::-l":                    "is not a login name",
		"n[3-1]":                   "runs backwards",
		"n[1-2":                    "lacks a closing ]",
		"n[1-99999]m[1-99999]":     "more than 1048576 hosts",
		"n[1-2]:::x":               "2 hosts but 1 netnames",
		"a:::x\nA:::y":             "f:2: A has two netnames",
		"a:2 slots=3":              "given twice",
		"a colour=red":             "unknown key",
		strings.Repeat("a", 1<<17): "f:1: the line is longer",
	} {
		if _, err := Parse("f", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v; want %q", text, err, want)
		}
	}
}

func TestFoldUndoesExpand(t *testing.T) {
	if got := Fold([]string{"n10", "login", "n9", "n1", "n2", "n2"}); got != "login,n[1-2,9-10]" {
		t.Errorf("got %s", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringMatching(`[ab](1x)?0?[0-9]{0,2}(-ib)?`), 1, 30).Draw(t, "names")
		list, err := ParseList(Fold(names))
		var back []string
		for _, host := range list {
			back = append(back, host.Name)
		}
		slices.Sort(names)
		if slices.Sort(back); err != nil || !slices.Equal(back, slices.Compact(names)) {
			t.Fatalf("%s gives %v, %v", Fold(names), back, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add("me@n[01-02,7]:2::x[1-3] port=22 # c\n[::1]")
	f.Add("2(x3),1")
	f.Fuzz(func(t *testing.T, text string) {
		list, _ := Parse("f", strings.NewReader(text))
		for _, h := range list {
			if h.Name == "" || h.Name[0] == '-' || strings.ContainsAny(h.Name+h.NetName, " \t\n'\"$;/") || h.Slots < 0 {
				t.Fatalf("%q gives %+v", text, h)
			}
		}
		if counts, _ := expandCounts(text); len(counts) > MaxHosts+len(text) {
			t.Fatalf("%q gives %d counts", text, len(counts))
		}
	})
}
