package turnstore

import (
	"iter"

	pb "turnstore.invalid/go/turnstore/v1"
)

// SnippetParts splits a hit's snippet for highlighting, and yields each part with whether it matched. The parts
// are plain text, which a page must still escape.
func SnippetParts(hit *pb.SearchHit) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		// The offsets count code points, and a string's own indexes do not.
		characters := []rune(hit.GetSnippet())
		cuts := []uint32{0}
		for _, match := range hit.GetMatches() {
			cuts = append(cuts, match.Start, match.End)
		}
		cuts = append(cuts, uint32(len(characters)))
		for index, to := range cuts[1:] {
			if from := cuts[index]; from < to && !yield(string(characters[from:to]), index%2 == 1) {
				return
			}
		}
	}
}
