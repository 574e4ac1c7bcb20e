// Where in the user's program something was asked for.
#pragma once

namespace tp {

struct Site {
  int file = -1;  // an index into the face's list of files; -1 if no Python code was running
  int line = 0;
  int library_file = -1, library_line = 0;  // the innermost frame of a library, if one lies within that line
  auto operator<=>(const Site&) const = default;
};

// Set by the face. It takes the GIL: see Note [Locks].
extern Site (*current_site)();

}  // namespace tp
