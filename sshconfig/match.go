package sshconfig

import (
	"cmp"
	"slices"
	"strings"
)

// verdict is whether a block applies. Some criteria only OpenSSH can decide.
type verdict int

const (
	no verdict = iota
	undecided
	yes
)

func verdictOf(b bool) verdict {
	if b {
		return yes
	}
	return no
}

// evaluation gathers the values for one host. The first value of a keyword wins.
type evaluation struct {
	*Config
	alias      string
	values     map[string][]string
	doubtful   []string // keywords in blocks that may apply
	final      bool
	wantsFinal bool
}

func (e *evaluation) run() {
	for _, e.final = range []bool{false, true} {
		if e.final && !e.wantsFinal {
			break
		}
		for _, file := range e.files {
			e.apply(file, yes)
		}
	}
}

func (e *evaluation) apply(lines []directive, outer verdict) {
	active := outer
	for _, line := range lines {
		switch {
		case line.keyword == "host":
			name := e.alias
			if e.final {
				name = e.hostName()
			}
			active = min(outer, verdictOf(matchList(line.args, name)))
		case line.keyword == "match":
			active = min(outer, e.match(line.args))
		case active == no:
		case line.keyword == "include":
			for _, file := range line.included {
				e.apply(file, active)
			}
		case active == undecided:
			e.doubtful = append(e.doubtful, line.keyword)
		case line.keyword == "identityfile" || line.keyword == "certificatefile":
			if !slices.Contains(e.values[line.keyword], line.args[0]) {
				e.values[line.keyword] = append(e.values[line.keyword], line.args[0])
			}
		case e.values[line.keyword] == nil:
			e.values[line.keyword] = line.args
		}
	}
}

func (e *evaluation) match(criteria []string) verdict {
	all := yes
	for len(criteria) > 0 {
		name, negated := strings.CutPrefix(strings.ToLower(criteria[0]), "!")
		criteria = criteria[1:]
		result := undecided
		switch {
		case name == "all":
			result = yes
		case name == "final" || name == "canonical":
			e.wantsFinal = e.wantsFinal || name == "final"
			result = verdictOf(e.final)
		case name == "exec" && len(criteria) > 0 && (criteria[0] == "true" || criteria[0] == "false"): // as FreeIPA has it
			result, criteria = verdictOf(criteria[0] == "true"), criteria[1:]
		case len(criteria) > 0:
			subjects := map[string]string{"host": e.hostName(), "originalhost": e.alias, "user": e.user(), "localuser": e.localUser}
			if subject, known := subjects[name]; known {
				result = verdictOf(matchList(strings.Split(criteria[0], ","), subject))
			}
			criteria = criteria[1:]
		}
		if negated {
			result = yes - result
		}
		all = min(all, result)
	}
	return all
}

func (e *evaluation) value(keyword string) string {
	if args := e.values[keyword]; args != nil {
		return args[0]
	}
	return ""
}

func (e *evaluation) hostName() string {
	name := strings.NewReplacer("%%", "%", "%h", e.alias).Replace(e.value("hostname"))
	return strings.ToLower(cmp.Or(name, e.alias))
}

func (e *evaluation) user() string { return cmp.Or(e.value("user"), e.localUser) }

// matchList reports whether some pattern matches, and no negated one does.
func matchList(patterns []string, name string) (matched bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if matchPattern(strings.ToLower(pattern), strings.ToLower(name)) {
			if negated {
				return false
			}
			matched = true
		}
	}
	return matched
}

// matchPattern knows * and ?. To path.Match, brackets would be special too.
func matchPattern(pattern, name string) bool {
	star, resume := -1, 0
	p := 0
	for n := 0; n < len(name); {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, n
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == name[n]):
			p++
			n++
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
