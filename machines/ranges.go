package machines

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Expand turns a pattern such as r[1-2]n[01-04,07] into its names, keeping
// zero padding. The last range varies fastest.
func Expand(pattern string) ([]string, error) {
	names := []string{""}
	for rest := pattern; rest != ""; {
		literal, after, hasRange := strings.Cut(rest, "[")
		numbers := []string{""}
		if rest = ""; hasRange {
			var ranges string
			var closed bool
			if ranges, rest, closed = strings.Cut(after, "]"); !closed {
				return nil, fmt.Errorf("%q lacks a closing ]", pattern)
			}
			var err error
			if numbers, err = expandNumbers(ranges, MaxHosts/len(names)); err != nil {
				return nil, fmt.Errorf("%q: %w", pattern, err)
			}
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				if len(name)+len(literal)+len(number) > maxNameLen {
					return nil, fmt.Errorf("a host name is longer than %d bytes", maxNameLen)
				}
				longer = append(longer, name+literal+number)
			}
		}
		names = longer
	}
	return names, nil
}

func expandNumbers(ranges string, limit int) ([]string, error) {
	var numbers []string
	for span := range strings.SplitSeq(ranges, ",") {
		low, high, isSpan := strings.Cut(span, "-")
		if !isSpan {
			high = low
		}
		first, errLow := strconv.ParseUint(low, 10, 31)
		last, errHigh := strconv.ParseUint(high, 10, 31)
		switch {
		case errLow != nil || errHigh != nil || len(low) > maxDigits:
			return nil, fmt.Errorf("%q is not a number or a range of numbers", span)
		case last < first:
			return nil, fmt.Errorf("the range %s runs backwards", span)
		case len(numbers)+int(last-first) >= limit:
			return nil, errTooManyHosts
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(low), n))
		}
	}
	return numbers, nil
}

const (
	digits    = "0123456789"
	maxDigits = 9
)

// numberedName is a name cut at its last run of digits.
type numberedName struct{ prefix, number, suffix string }

func cutAtNumber(name string) numberedName {
	end := strings.LastIndexAny(name, digits) + 1
	start := len(strings.TrimRight(name[:end], digits))
	if end == 0 || end-start > maxDigits || strings.Contains(name, ":") {
		return numberedName{prefix: name}
	}
	return numberedName{name[:start], name[start:end], name[end:]}
}

// Fold writes a set of names briefly, as in node[1-3,7],login. It undoes Expand.
func Fold(names []string) string { return fold(names, cutAtNumber) }

// FoldForSlurm folds only numbers that end a name, as Slurm before 23.11 reads no others.
func FoldForSlurm(names []string) string {
	return fold(names, func(name string) numberedName {
		if cut := cutAtNumber(name); cut.suffix == "" {
			return cut
		}
		return numberedName{prefix: name}
	})
}

func fold(names []string, cut func(string) numberedName) string {
	parts := make([]numberedName, len(names))
	for i, name := range names {
		parts[i] = cut(name)
	}
	slices.SortFunc(parts, func(a, b numberedName) int {
		return cmp.Or(cmp.Compare(a.prefix, b.prefix), cmp.Compare(a.suffix, b.suffix),
			cmp.Compare(len(a.number), len(b.number)), cmp.Compare(a.number, b.number))
	})
	parts = slices.Compact(parts)

	var groups []string
	for len(parts) > 0 {
		first, n := parts[0], 1
		for first.number != "" && n < len(parts) && parts[n].prefix == first.prefix && parts[n].suffix == first.suffix {
			n++
		}
		if n > 1 {
			first.number = "[" + foldNumbers(parts[:n]) + "]"
		}
		groups = append(groups, first.prefix+first.number+first.suffix)
		parts = parts[n:]
	}
	return strings.Join(groups, ",")
}

func foldNumbers(parts []numberedName) string {
	var spans []string
	for len(parts) > 0 {
		span, n := parts[0].number, 1
		first, _ := strconv.Atoi(span)
		for n < len(parts) && parts[n].number == fmt.Sprintf("%0*d", len(span), first+n) {
			n++
		}
		if n > 1 {
			span += "-" + parts[n-1].number
		}
		spans = append(spans, span)
		parts = parts[n:]
	}
	return strings.Join(spans, ",")
}
