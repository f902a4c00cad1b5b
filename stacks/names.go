package stacks

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// fortranMain is the symbol of a Fortran program, whatever its name.
const fortranMain = "MAIN__"

// readable returns a symbol as its programmer wrote it.
func readable(symbol string) string {
	symbol, _, _ = strings.Cut(symbol, "@") // a version
	if strings.HasPrefix(symbol, "_Z") || strings.HasPrefix(symbol, "_R") {
		const maxLength = 9 // as a power of two
		return demangle.Filter(symbol, demangle.NoParams, demangle.NoClones, demangle.MaxLength(maxLength))
	}
	for _, copied := range []string{".constprop", ".isra", ".part", ".cold", ".lto_priv", ".localalias"} { // by GCC
		symbol, _, _ = strings.Cut(symbol, copied)
	}
	if module, name, found := strings.Cut(symbol, "_MOD_"); found && strings.HasPrefix(module, "__") { // gfortran
		return module[2:] + "::" + name
	}
	name, isFortran := strings.CutSuffix(symbol, "_")
	if !isFortran || symbol != strings.ToLower(symbol) || strings.HasPrefix(symbol, "_") {
		return symbol
	}
	return strings.Replace(name, "_mp_", "::", 1) // Intel's module procedures
}

// mpiCall returns the standard's name for a function of MPI in any language, or "". Programs
// name functions of their own so too, so only C's spelling counts outside an MPI library.
func mpiCall(f *file, symbol string) string {
	if symbol == "" {
		return ""
	}
	lower := strings.ToLower(symbol)
	rest, found := strings.CutPrefix(strings.TrimLeft(lower, "po"), "mpi_")
	if !found || rest == "" {
		return ""
	}
	if lower[0] == 'o' && !strings.HasSuffix(rest, "_f") { // Open MPI's own, but for ompi_recv_f and its like
		return ""
	}
	rest = strings.TrimRight(rest, "_")
	for _, binding := range []string{"_f", "_f08", "_f08ts"} {
		rest = strings.TrimSuffix(rest, binding)
	}
	if rest == "" {
		return ""
	}
	name := "MPI_" + strings.ToUpper(rest[:1]) + rest[1:]
	if name == strings.TrimPrefix(symbol, "P") || isMPI(f) {
		return name
	}
	return ""
}

func isMPI(f *file) bool { return f.isOneOf("libmpi", "libfmpi") }

// isSystem reports whether a file is the C library, or a part of it.
func isSystem(f *file) bool { return f.isOneOf("libc.so", "libc-2", "libpthread", "ld-musl", vdso) }

func (f *file) isOneOf(prefixes ...string) bool {
	return f != nil && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(filepath.Base(f.path), prefix) })
}
