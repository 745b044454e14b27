// One of a line's updates, in the order of their indices. Equal indices make a run, and the sorted
// line is cut into chunks, so that no thread has to walk a long run alone.

struct alignas(16) Run {
  i64 index;     // from the start of the axis, or as it was given if it is out of range
  unsigned low;  // of the update's position
  unsigned high : 9;
  unsigned count : 21;  // updates from here to the end of the run or chunk, at the start of either
  unsigned heads : 1;   // a run starts here
  unsigned spills : 1;  // the run goes on in the next chunk

  I source() const { return I(u64(high) << 32 | low); }
};
