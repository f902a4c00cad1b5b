package machines

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Find returns the path of the first regular file named machines, or
// machines.ARCH, in the colon-separated directories of searchPath, or else in
// ".". Finding none is an error only if the user asked for one, by a search path
// or an architecture. Otherwise the path is empty.
func Find(searchPath, arch string) (string, error) {
	name := "machines"
	if arch != "" {
		name += "." + arch
	}
	var tried []string
	for dir := range strings.SplitSeq(searchPath, ":") {
		path := strings.TrimRight(cmp.Or(dir, "."), "/") + string(filepath.Separator) + name
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path, nil
		}
		tried = append(tried, path)
	}
	if searchPath == "" && arch == "" {
		return "", nil
	}
	return "", fmt.Errorf("no machines file found; tried %s", strings.Join(tried, ", "))
}
