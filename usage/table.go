package usage

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Table is how to print steps as sstat does. The zero value has its default columns.
type Table struct {
	NoHeader  bool
	NoConvert bool
	Parsable  bool // divide columns by |
	Trailing  bool // and end each line with one
	ByHost    bool // a row for each host, with its pids

	columns []field
}

// AddColumns reads a list such as "jobid,MaxRSS%12". A name may be cut short.
func (t *Table) AddColumns(list string) error {
	all := slices.Concat(allFields())
	for item := range strings.SplitSeq(list, ",") {
		name, width, hasWidth := strings.Cut(strings.ToLower(strings.TrimSpace(item)), "%")
		if name == "" && !hasWidth {
			continue
		}
		if name == "all" {
			t.columns = append(t.columns, all...)
			continue
		}
		i := slices.IndexFunc(all, func(f field) bool { return strings.ToLower(f.name) == name })
		if i < 0 && name != "" {
			i = slices.IndexFunc(all, func(f field) bool { return strings.HasPrefix(strings.ToLower(f.name), name) })
		}
		if i < 0 {
			return fmt.Errorf("there is no field %q\nhint: --stat -e lists the fields", item)
		}
		column := all[i]
		if hasWidth {
			n, err := strconv.ParseInt(width, 10, 16)
			if column.width = int(n); err != nil {
				return fmt.Errorf("%q is not a width", width)
			}
		}
		t.columns = append(t.columns, column)
	}
	return nil
}

// IsDefault reports whether no option has asked for sstat's layout.
func (t *Table) IsDefault() bool { return t.columns == nil && !t.Parsable && !t.ByHost && !t.NoConvert }

// NeedsDetail reports whether the table shows pids.
func (t *Table) NeedsDetail() bool {
	return t.ByHost || slices.ContainsFunc(t.columns, func(f field) bool { return f.name == "Pids" })
}

// FieldNames lists the fields, as sstat -e does.
func FieldNames() string {
	all := slices.Concat(allFields())
	// sstat's order is alphabetical, but for these.
	key := strings.NewReplacer("freqmin", "freq1", "freqmax", "freq2").Replace
	slices.SortFunc(all, func(a, b field) int {
		return strings.Compare(key(strings.ToLower(a.name)), key(strings.ToLower(b.name)))
	})
	var text strings.Builder
	for line := range slices.Chunk(all, 4) {
		var cells []string
		for _, f := range line {
			cells = append(cells, fmt.Sprintf("%-19s", f.name))
		}
		text.WriteString(strings.Join(cells, " ") + "\n")
	}
	return text.String()
}

// Format returns the table for all steps of the jobs.
func (t *Table) Format(jobs []*Job) string {
	if t.columns == nil && t.ByHost {
		_ = t.AddColumns("JobID,Nodelist,Pids")
	} else if t.columns == nil {
		t.columns, _ = allFields()
	}
	var text strings.Builder
	if !t.NoHeader {
		text.WriteString(t.line(func(f field) string { return f.name[:t.headerLength(f)] }))
		if !t.Parsable {
			text.WriteString(t.line(func(f field) string { return strings.Repeat("-", max(f.width, -f.width)) }))
		}
	}
	for _, job := range jobs {
		for _, step := range job.Steps {
			groups := [][]Host{step.Hosts}
			if t.ByHost {
				groups = slices.Collect(slices.Chunk(step.Hosts, 1))
			}
			for _, step.Hosts = range groups {
				text.WriteString(t.line(func(f field) string { return f.value(row{job, step, t.NoConvert}) }))
			}
		}
	}
	return text.String()
}

func (t *Table) headerLength(f field) int {
	if t.Parsable || f.width == 0 {
		return len(f.name)
	}
	return min(len(f.name), max(f.width, -f.width))
}

func (t *Table) line(cell func(field) string) string {
	cells := make([]string, len(t.columns))
	for i, column := range t.columns {
		if cells[i] = cell(column); t.Parsable {
			continue
		}
		if room := max(column.width, -column.width); room > 0 && len(cells[i]) > room {
			cells[i] = cells[i][:room-1] + "+"
		}
		cells[i] = fmt.Sprintf("%*s", column.width, cells[i])
	}
	switch {
	case !t.Parsable:
		return strings.Join(cells, " ") + " \n"
	case t.Trailing:
		return strings.Join(cells, "|") + "|\n"
	}
	return strings.Join(cells, "|") + "\n"
}
