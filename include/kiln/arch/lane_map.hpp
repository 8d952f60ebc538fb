// Which lane holds which element of a matrix instruction's result.
#pragma once

#include "kiln/config.hpp"

namespace kiln::arch {

// A wave holds a strip of kRows rows and any number of columns. kLanesPerRow lanes, kLaneStep
// apart, share a row, and take turns at runs of kRun columns. A lane has kRowsPerLane rows (its
// slots); its elements go by run, then by slot, then along the strip.
//
// Every target's result has this form once the operands are ordered so that a lane holds few rows.
// Then a row reduction is nearly all within a lane, and a result can feed the next product as it
// stands.
template <int kWaveSize, int kStripRows, int kRunLength, int kLanesInRow, int kLaneDistance>
struct LaneMap {
  static constexpr int kRows = kStripRows;
  static constexpr int kRun = kRunLength;
  static constexpr int kLanesPerRow = kLanesInRow;
  static constexpr int kLaneStep = kLaneDistance;
  static constexpr int kRowsPerSlot = kWaveSize / kLanesPerRow;
  static constexpr int kRowsPerLane = kRows / kRowsPerSlot;

  // The lane's place among those that share its rows.
  KILN_DEVICE static int member(int lane) { return lane / kLaneStep % kLanesPerRow; }

  KILN_DEVICE static int row(int lane, int slot) {
    return (kLaneStep == 1 ? lane / kLanesPerRow : lane % kLaneStep) + slot * kRowsPerSlot;
  }

  KILN_DEVICE static constexpr int slot_of(int element) { return element / kRun % kRowsPerLane; }

  // An element's column is the sum of these two, of which the second is a constant.
  KILN_DEVICE static int lane_column(int lane) { return member(lane) * kRun; }
  KILN_DEVICE static constexpr int element_column(int element) {
    return element / (kRun * kRowsPerLane) * (kRun * kLanesPerRow) + element % kRun;
  }
};

}  // namespace kiln::arch
