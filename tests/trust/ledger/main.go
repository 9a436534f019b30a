// Command ledger checks spanseal's ledger with libraries that share nothing with it.
//
//	ledger LOG_KEY WITNESS_KEY API < tlog-proof
//
// It checks the proof against the entry that the API serves, then that the log's latest
// checkpoint extends the proof's. It prints the two sizes.
package main

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/transparency-dev/formats/log"
	cosignature "github.com/transparency-dev/formats/note"
	tlog "github.com/transparency-dev/formats/proof"
	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"golang.org/x/mod/sumdb/note"
)

func main() {
	if err := check(os.Args[1], os.Args[2], os.Args[3]+"/api/trust/ledger"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(logKey, witnessKey, api string) error {
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	var file tlog.TLogProof
	if err := file.Unmarshal(text); err != nil {
		return err
	}
	proven, err := open(file.Checkpoint, logKey, witnessKey)
	if err != nil {
		return err
	}

	var page struct{ Entries []string }
	if err := getJSON(fmt.Sprintf("%s/entries?start=%d&count=1", api, file.Index), &page); err != nil {
		return err
	}
	entry, err := hex.DecodeString(page.Entries[0])
	if err != nil {
		return err
	}
	var path [][]byte
	for _, hash := range file.Hashes {
		path = append(path, hash[:])
	}
	hasher := rfc6962.DefaultHasher
	err = proof.VerifyInclusion(hasher, file.Index, proven.Size, hasher.HashLeaf(entry), path, proven.Hash)
	if err != nil {
		return err
	}

	text, err = get(api + "/checkpoint")
	if err != nil {
		return err
	}
	latest, err := open(text, logKey, witnessKey)
	if err != nil {
		return err
	}
	var reply struct{ Proof [][]byte }
	if err := getJSON(fmt.Sprintf("%s/consistency?from=%d&to=%d", api, proven.Size, latest.Size), &reply); err != nil {
		return err
	}
	fmt.Println(proven.Size, latest.Size)
	return proof.VerifyConsistency(hasher, proven.Size, latest.Size, reply.Proof, proven.Hash, latest.Hash)
}

// open requires the signatures of both the log and the witness.
func open(text []byte, logKey, witnessKey string) (*log.Checkpoint, error) {
	signer, err := note.NewVerifier(logKey)
	if err != nil {
		return nil, err
	}
	witness, err := cosignature.NewVerifierForCosignatureV1(witnessKey)
	if err != nil {
		return nil, err
	}
	checkpoint, _, opened, err := log.ParseCheckpoint(text, signer.Name(), signer, witness)
	if err != nil {
		return nil, err
	}
	if len(opened.Sigs) != 2 {
		return nil, errors.New("the witness has not cosigned")
	}
	return checkpoint, nil
}

func getJSON(url string, value any) error {
	body, err := get(url)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, value)
}

func get(url string) ([]byte, error) {
	response, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(response.Body)
}
