// Which bytes of device memory nothing has written yet.
//
// Note [Unwritten bytes]
// Under `--check` on a virtual GPU, each `empty()` starts a record. Most are written whole at once, which
// ends theirs. Any other write makes a map, with a byte for each of the block's, so that an operator can
// move its entries as it moves the data. Where it is not known which bytes were written, all count as
// written.
#pragma once

#include "runtime/bridge.h"
#include "runtime/checker.h"

namespace tp::unwritten {

using Map = std::shared_ptr<unsigned char>;

extern std::atomic<size_t> records;  // how many there are

// All of these are called with the lock held.
void start(const void* data, size_t bytes, Site origin);
void start_copy(const void* data, size_t bytes, Site origin);  // of a block in which nothing was written
bool is_open(const void* data);                                // may it still have unwritten bytes?
void end(const void* data);                                    // as the block is freed

// Where the block was made, if it may still have unwritten bytes.
std::optional<Site> origin_of(const Region&);
bool any_in(const Region&);
bool all_in(const Region&);
void mark_written(const Region&);
void mark_block_written(const Region&);  // the whole block around it

// Points at the region's first byte. Null if all of the block is written.
Map map_of(const Region&);
unsigned char* lend_map(const void* data);  // it lasts until the block is freed

// Does this part of a map, laid out as the region is, have an unwritten byte?
bool any_in(const unsigned char* map, const Region&);

// Before a block gets values that its map will learn of late, or that count as unwritten. False if it is not
// open.
bool stop_watching(const void* data);

// Gives a written block a map, for unwritten bytes that are about to be copied into it.
void reopen(const void* data, size_t bytes, Site origin);

}  // namespace tp::unwritten
